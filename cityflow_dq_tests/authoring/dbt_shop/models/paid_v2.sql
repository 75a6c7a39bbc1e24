select id from {{ ref('raw_orders') }} where status = 'paid' and amount > 0
