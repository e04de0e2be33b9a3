"""What other packages use of `evals`, and users do not."""

from msgflux.evals._files import check_target, is_report
from msgflux.evals._report import as_json
