import io
import zipfile

import pytest

from tickets import TicketFileError, read_splits, read_tickets

PLAIN = 'text,category\n"Hi, it\'s ""late""",delivery\n"Café bill;\n€5",billing\n'
TICKETS = [('Hi, it\'s "late"', "delivery"), ("Café bill;\n€5", "billing")]


def table(row, header="text,category"):
    """The two tickets, with their cells laid out by the format string `row`."""
    quoted = [(text.replace('"', '""'), category) for text, category in TICKETS]
    return "\n".join([header, *(row.format(f'"{text}"', category) for text, category in quoted)])


FORMS = {
    "plain": PLAIN,
    "byte-order mark": PLAIN.encode("utf-8-sig"),
    "excel's csv utf-8": table("{};{}", "Text;Category").replace("\n", "\r\n").encode("utf-8-sig"),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "semicolons": table("{};{}", "text;category"),
    "tabs": table("{}\t{}", "text\tcategory"),
    "bars": table("{}|{}", "text|category"),
    "sep line": "sep=;\n" + table("{};{}", "text;category"),
    "header case and spaces": table("{},{}", " TEXT , Category"),
    "quoted header": table("{},{}", '"text","category"'),
    "category spelling": PLAIN.replace("delivery", " Delivery.").replace("billing", "\uff22illing"),
    "other columns and order": table("7, {1}, {0},x", ",category,text,note"),
    "padded rows": table("{},{},,", "text,category,,"),
    "empty rows": "\n,\n" + table("{},{}\n\n , \n"),
    "title rows": 'Tickets; by category\n"Exported, unclosed\n\n' + PLAIN,
    "joined files": table("{},{}\n\ufeffText,Category"),
    "word processor": PLAIN.replace("'s ", "\u2019s\xa0").replace("é", "e\u0301"),
}


def workbook():
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
    return data.getvalue()


FAULTS = {
    "empty": (" \n", "the file is empty"),
    "header only": ("text,category\n,\n", "no tickets below the header"),
    "no header": ("Hello,login\n", "no header names both.*'Hello,login'"),
    "other names": ("text,label\nHello,login\n", "'category' column.*'text,label'"),
    "column twice": ("text,category,Text\na,b,c\n", "line 1 names 'text' twice"),
    "empty label": (PLAIN + "Hello,\n", "line 5 has no category"),
    "short row": ("Title\n" + PLAIN + "Hello\n", "line 6 has no category"),
    "empty text": (PLAIN + ",login\n", "line 5 has no text"),
    "unquoted comma": (PLAIN + "Hello, you,login\n", "line 5 has more cells.*quotes"),
    "unquoted comma, padded": ("text,category,\nHello, you,login\n", "line 2 has more cells"),
    "quote never closed": (PLAIN + '"Hello,login\nBye,login\n', "line 5 .* unbalanced quote"),
    "quote closed by a later row": (
        'text,category\n"Hello,login\n"Bye",login\n',
        "line 2 .* unbalanced quote",
    ),
    "workbook": (workbook(), 'save it as "CSV UTF-8"'),
    "excel's plain csv": (PLAIN.encode("cp1252"), 'not UTF-8 text; save it as "CSV UTF-8"'),
    "excel's unicode text": (PLAIN.encode("utf-16"), 'not UTF-8 text; save it as "CSV UTF-8"'),
    "utf-16 with no mark": ("text,category\na,b".encode("utf-16-le"), 'save it as "CSV UTF-8"'),
    "odd delimiter": (table("{}~{}", "text~category"), "no header.*commas.*'text~category"),
    "dos end mark": (PLAIN + "\x1a", "line 5 has no category"),
    "code fence": (f"```csv\n{PLAIN}```\n", "line 6 has no category"),
}


@pytest.fixture
def save(tmp_path):
    def save(content, name="tickets.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_tickets(save, form):
    assert read_tickets(save(FORMS[form])) == TICKETS


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_file_is_named_with_the_cause(save, fault):
    content, message = FAULTS[fault]
    with pytest.raises(TicketFileError, match=rf"tickets\.csv: .*{message}"):
        read_tickets(save(content))


def test_a_missing_file_or_a_folder_is_refused(tmp_path):
    for path in (tmp_path / "absent.csv", tmp_path):
        with pytest.raises(TicketFileError, match="cannot read it"):
            read_tickets(path)


def test_unseen_categories_are_kept_with_a_warning(save, caplog):
    _, test = read_splits(save(PLAIN), save(PLAIN + "Hello,login\n", "test.csv"))
    assert test == [*TICKETS, ("Hello", "login")]
    assert "1 of 3 tickets will count as wrong" in caplog.text
    assert "'login'" in caplog.text


def test_files_with_no_category_in_common_are_refused(save):
    with pytest.raises(TicketFileError, match=r"test\.csv: none of its categories"):
        read_splits(save(PLAIN), save("text,category\nHello,login\n", "test.csv"))


def test_training_needs_two_categories(save):
    path = save("text,category\nHello,login\nBye,Login\n")
    with pytest.raises(TicketFileError, match="every ticket is in 'login'"):
        read_splits(path, path)
