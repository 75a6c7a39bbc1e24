select * from {{ ref('paid', v=1) }} except select * from {{ ref('paid') }}
