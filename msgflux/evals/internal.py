"""What other packages use of `evals`, and users do not."""

from msgflux.evals._case import compared_files
from msgflux.evals._files import check_target, is_report, report_file, tapes_folder
from msgflux.evals._report import as_json
from msgflux.evals._text import label_of, lines_of, summary_lines
