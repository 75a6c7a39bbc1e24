import shutil

import pytest

from cityflow_dq_tests.review.shop import ORDERS, Shop


@pytest.fixture(scope="session")
def built_shop(tmp_path_factory):
    """To be read only."""
    shop = Shop(tmp_path_factory.mktemp("shop"))
    shop.deliver(ORDERS)
    return shop


@pytest.fixture
def shop(built_shop, tmp_path):
    shutil.copytree(built_shop.root, tmp_path, symlinks=True, dirs_exist_ok=True)
    return Shop(tmp_path)
