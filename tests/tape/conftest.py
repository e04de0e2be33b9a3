from tests.support.browser import browser  # noqa: F401 (a fixture)
from tests.support.viewer import home, host, tab, view  # noqa: F401 (fixtures)
