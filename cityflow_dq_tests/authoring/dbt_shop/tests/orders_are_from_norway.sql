with placed as (select * from {{ ref("orders") }}),
customers as (select * from {{ ref("customers") }} where country = 'NO')
select distinct everyone.id from {{ ref("customers") }} as everyone
join placed on placed.customer_id = everyone.id
where everyone.id not in (select id from customers)
