import msgflux as mf


def test_times_line_up_after_wide_and_combining_characters():
    names = ["abcd", "東京", "cafe\u0301", "🙂ab"]  # each takes four columns
    with mf.Tape() as tape:
        for name in ["abcdefgh", *names]:
            with mf.traced(name):
                pass
    for entry in tape.entries:
        entry.duration_ns = 1_000
    assert str(tape).splitlines()[2:] == [f"{name}() → None          1 µs" for name in names]


def test_an_integer_too_long_to_print_is_described():
    huge = 2**20_000
    with mf.ExecutionContext(metadata={"n": huge}), mf.Tape() as tape, mf.traced("step"):
        mf.annotate(inside=[huge])
    heading, line = str(tape).splitlines()
    assert heading.endswith("n=<integer of 20,001 bits>")
    assert line.endswith("inside=[<integer of 20,001 bits>]")


def test_a_secret_in_a_name_is_not_printed():
    with mf.Tape() as tape, mf.traced("GET /x?api_key=hunter2"), mf.traced("parse"):
        pass
    assert "hunter2" not in str(tape)
    assert "GET /x?api_key=[redacted]()" in str(tape)
