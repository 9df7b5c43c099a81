import pytest
from scripts import operator_table


@pytest.mark.backends("vulkan")
def test_the_manual_has_the_current_table(open_device):
    devices = {title: open_device(spec) for title, spec in operator_table.COLUMNS.items()}
    page = operator_table.PAGE.read_text(encoding="utf-8")
    assert page == operator_table.updated_page(devices), "run scripts/operator_table.py"
