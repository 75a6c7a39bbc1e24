{{ config(severity="warn") }}
select orders.id from {{ ref("orders") }} as orders
join {{ ref("customers") }} as customers on customers.id = orders.customer_id
where orders.status = 'paid' and not customers.is_active
