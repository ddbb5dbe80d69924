"""`muniment reconcile` turns a usage file into amendments."""

import io
import json
from contextlib import suppress

import pytest
from django.core.management import CommandError, call_command

import muniment
from lineage.formats import Usage
from lineage.models import Amendment
from muniment import reconciliation
from tests.chat import build_completion, build_request, build_user_message
from tests.sql import dump_all_rows, run_sql


def record_call(response_id, **keys):
    keys = {"thread": "t", "subject": "s", "org": "acme", **keys}
    with muniment.record(build_request(build_user_message("Hi")), **keys) as call:
        call.settle(build_completion("Hello", id=response_id))
    return call.id


def read_rows(content):
    content = content.encode() if isinstance(content, str) else content
    return list(reconciliation.read_usage_rows(io.BufferedReader(io.BytesIO(content))))


@pytest.fixture
def reconcile(commits, tmp_path):
    def run_command(text, *arguments):
        (path := tmp_path / "usage").write_text(text)
        output = io.StringIO()
        with suppress(CommandError):
            call_command("muniment", "reconcile", path, "--org=acme", *arguments, stdout=output)
        return json.loads(output.getvalue()) if "--json" in arguments else output.getvalue()

    return run_command


def test_rows_become_amendments_once(reconcile):
    first, second = record_call("r1"), record_call("r2")
    text = f"response_id,call_id,cached_tokens,cost,api_key\nr1,,8,0.25,hush-hush\n,{second},0,,\n"
    assert reconcile(text).startswith("2 amended, 0 already known")
    assert reconcile(text).startswith("0 amended, 2 already known")
    assert reconcile('{"id": "r1", "cost": 0.25, "cache_read_tokens": 8}').startswith("0 amended")
    assert muniment.evidence(first).usage == Usage(10, 2, 8, None)
    assert muniment.evidence(second).usage == Usage(10, 2, 0, None)
    assert Amendment.objects.first().facts == {"cache_read_tokens": 8, "cost": 0.25}
    assert "hush-hush" not in dump_all_rows()


def test_rows_that_match_no_call_or_several_are_listed(reconcile):
    duplicate_ids = [str(record_call("twin")), str(record_call("twin"))]
    foreign_call, own_call = record_call("theirs", org="rival"), record_call("ours")
    rows = [
        "twin,",
        "typo,",
        "theirs,",
        f",{foreign_call}",
        f"twin,{own_call}",
        f"twin,{duplicate_ids[0]}",
    ]
    text = "response_id,call_id,cost\n" + "".join(f"{row},1\n" for row in rows)
    result = reconcile(text, "--json")
    (ambiguous,) = result["ambiguous"]
    assert (ambiguous["line"], sorted(ambiguous["calls"])) == (2, sorted(duplicate_ids))
    assert [row["line"] for row in result["unmatched"]] == [3, 4, 5, 6]
    assert [str(amendment.attempt_id) for amendment in Amendment.objects.all()] == duplicate_ids[:1]
    assert "Line 3: No call matches typo." in reconcile(text)


def test_an_invalid_row_fails_the_command_but_not_the_other_rows(commits, tmp_path):
    record_call("r1")
    (path := tmp_path / "usage.csv").write_text("id,output_tokens\nr1,many\nr1,5\n")
    with pytest.raises(CommandError, match="1 of the rows could not be read"):
        call_command("muniment", "reconcile", path, "--org=acme", stdout=io.StringIO())
    assert Amendment.objects.get().output_tokens == 5


@pytest.mark.parametrize(
    "content",
    [
        "response_id,input_tokens,cost\nr1,1200,0.5\n",
        'Usage for May\n\n"Response ID","Prompt Tokens",Cost (USD)\r\nr1,"1,200",$0.50\r\n,,\r\n',
        "sep=;\nresponseId;inputTokens;cost\nr1;1.200;0,5 €\n",
        "id\tinput_tokens\tcost\n r1 \t1200.0\t5e-1".encode("utf-16"),
        "id,who,input_tokens,cost\rr1,Zoë,1200,.5\r".encode("cp1252"),
        '\ufeff{"id": "r1", "usage": {"prompt_tokens": 1200, "cost": 0.5}}\n\n',
    ],
)
def test_common_file_variants_give_the_same_row(content):
    (row,) = read_rows(content)
    assert (row.id, row.facts) == ("r1", {"input_tokens": 1200, "cost": 0.5})


def test_counts_mean_the_same_across_providers():
    openai, anthropic = read_rows(
        '{"id": "a", "usage": {"input_tokens": 1000, "details": {"cached_tokens": 900}}}\n'
        '{"id": "b", "input_tokens": 100, "cache_read_input_tokens": 900}'
    )
    assert openai.facts == anthropic.facts == {"input_tokens": 1000, "cache_read_tokens": 900}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("r1,-1", "not a whole number"),
        ("r1,1.5", "not a whole number"),
        ("r1,1.000", "two ways"),
        ("r1,1e99", "cannot be read as a number"),
        ("r1,1,200", "2 cells, not 3"),
        ("r1,", "no token count"),
        (",5", "no call id"),
        ("r\0,5", "cannot be printed"),
        ('r1,"5\nr2,6\n', "nothing after it was read"),
    ],
)
def test_a_row_that_cannot_be_read_says_why(row, cause):
    (rejection,) = read_rows(f"id,input_tokens\n{row}")
    assert rejection.line == 2
    assert cause in rejection.cause


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("date,cost\n", "response_id or call_id"),
        ("id,model\n", "no column such as"),
        ("id,cost,Cost\n", "two columns"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(content, cause):
    with pytest.raises(muniment.InvalidRequest, match=cause):
        read_rows(content)


def test_many_rows_share_a_transaction_and_keep_their_order(reconcile):
    call = record_call("r1")
    counts = [*range(1, 301), 7]
    text = "response_id,output_tokens\n" + "".join(f"r1,{count}\n" for count in counts)
    assert reconcile(text).startswith("300 amended, 1 already known")
    assert muniment.evidence(call).usage.output_tokens == 300
    assert run_sql("SELECT count(DISTINCT xmin::text) FROM lineage_amendment") == [(2,)]
