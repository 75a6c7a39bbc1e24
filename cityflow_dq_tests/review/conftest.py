from cityflow_dq_tests.review.sheets import ORDERS, Shop
from cityflow_dq_tests.trips import shared_project

shop = shared_project(lambda shop: shop.deliver(ORDERS), Shop)
