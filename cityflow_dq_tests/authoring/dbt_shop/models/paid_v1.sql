select id from {{ ref('raw_orders') }} where status = 'paid'
