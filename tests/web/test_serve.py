"""The server, without a browser."""

import base64
import hashlib
import html
import http.client
import io
import re
import socket
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from layout_writers import build_tar
from platforms import PROBES, simulate_measurements, train_array_signature
from studies import make_matrix, run_cli

import samescale as ss
from samescale.pages.forms import sanitize_upload_path
from samescale.pages.results import MAX_STORED_RESULTS
from samescale.web.app import create_app
from samescale.web.job_queue import JobQueue
from samescale.web.serve import _Server


@pytest.fixture
def temporary_directory(tmp_path, monkeypatch):
    """The parent of the upload directories."""
    monkeypatch.setattr("samescale.runtime.io.scratch._find_default_parent", lambda: tmp_path / "scratch")
    return tmp_path / "scratch"


def create_client(signature):
    return create_app(signature, JobQueue()).test_client()


def post_form(client, files, url="/", headers=None, **fields):
    """`files`, and any field that is a list, contain (name, content) pairs."""
    data = {
        field: [(io.BytesIO(content), name) for name, content in value] if isinstance(value, list) else value
        for field, value in {"files": files, **fields}.items()
    }
    return client.post(url, data=data, headers=headers, follow_redirects=True)


def make_table_upload(sizes=(1, 0), name="new.csv", first=500):
    return [(name, make_matrix(sizes, first=first)[0].to_csv().encode())]


def get_visible_text(response):
    return html.unescape(re.sub(r"(?s)<(style|script)>.*?</\1>|<[^>]*>", " ", response.text))


def get_calls(client, files):
    table = client.get(f"{post_form(client, files).request.path}/table").data
    return pd.read_csv(io.BytesIO(table), index_col="sample")["call"].to_dict()


def test_uploads_are_diagnosed_and_deleted(signature, later, temporary_directory):
    content = (later / "S110.CEL").read_bytes()
    files = [("../../<b>Müller.CEL", content), ("cut.CEL", content[:999])]
    response = post_form(create_client(signature), files, headers={"Origin": "http://localhost"})
    assert (
        response.status_code == 200 and "&lt;b&gt;Müller" in response.text and "cut.CEL is truncated" in response.text
    )
    assert str(temporary_directory) not in response.text and list(temporary_directory.parent.rglob("*")) == [
        temporary_directory
    ]


def test_tar_archive_is_unpacked_and_other_files_are_no_samples(signature, later):
    client, array = create_client(signature), (later / "S110.CEL").read_bytes()
    archive = build_tar({"Müller 肺.CEL": array, "Tuesday/Smith.CEL": (later / "S101.CEL").read_bytes()})
    assert get_calls(client, [("ward.tar", archive)]) == {"Müller 肺": "tumour", "Smith": "healthy"}
    other_files = ("sheet.csv", b"sample,ward\nSmith,3\n"), ("._Smith.CEL", b"\0\5\26\7" + bytes(4092))
    assert get_calls(client, [("Smith.CEL", array), *other_files]) == {"Smith": "tumour"}


def test_extra_worksheet_and_non_numeric_column_are_reported(matrix_signature):
    client, workbook = create_client(matrix_signature), io.BytesIO()
    patients = make_matrix((1, 1), first=500)[0].set_axis(["Control", "Patient"], axis=1)
    with pd.ExcelWriter(workbook) as writer:
        for name in patients:
            patients[[name]].to_excel(writer, sheet_name=name)
    text = get_visible_text(post_form(client, [("book.xlsx", workbook.getvalue())]))
    assert '"Patient"' in text and '"Control"' in text
    text = get_visible_text(post_form(client, [("three.csv", patients.assign(Third="failed").to_csv().encode())]))
    assert "Third" in text and "2 of 2" not in text and "--" not in text


def test_two_column_file_name_is_sample_name(matrix_signature):
    client = create_client(matrix_signature)
    files = [("Patient_0417.txt", make_matrix((0, 1), first=500)[0].to_csv(sep="\t", header=False).encode())]
    assert "Patient_0417.txt" in post_form(client, files).text and get_calls(client, files) == {"Patient_0417": "c1"}


def test_cel_file_for_matrix_signature_is_rejected(matrix_signature, later):
    response = post_form(create_client(matrix_signature), [("Smith.CEL", (later / "S101.CEL").read_bytes())])
    text = get_visible_text(response)
    assert "is a CEL file" in text and "matrix" in text and "Save CSV" not in text and "samescale-" not in text


def test_refusal_of_other_platform_offers_transfer():
    client = create_client(train_array_signature(effect=2.5))
    counts = simulate_measurements("counts", (1, 0), 2, 2.5)[0]
    files = [("counts.csv", counts.to_csv().encode())]
    error = get_visible_text(post_form(client, files))
    assert "add “Another platform”" in error and re.search(r"Try again as another platform\s+Adapt to this site", error)
    response = post_form(client, files, transfer="on")
    assert "Provisional call" in get_visible_text(response) and "Try again" not in response.text

    refusal = post_form(
        client, [("probes.csv", counts.set_axis(PROBES[1:] + PROBES[:1]).rename_axis("gene").to_csv().encode())]
    )
    [url] = re.findall(r'href="([^"]*)">Try again as another platform', refusal.text)
    assert '<a class="button" href="/adapt?signature=' in refusal.text
    checkbox = 'name="transfer" type="checkbox" checked'
    assert checkbox in client.get(html.unescape(url)).text and checkbox not in client.get("/").text


def test_units_field_declares_ct_values():
    client = create_client(train_array_signature(effect=2.5))
    files = [("values.csv", (35 - simulate_measurements("logs", (1, 0), 2, 2.5)[0]).to_csv().encode())]
    assert "use “Units: ct”" in get_visible_text(post_form(client, files, transfer="on"))
    assert "Provisional call" in get_visible_text(post_form(client, files, transfer="on", units="ct"))


def test_content_security_policy_allows_only_page_script(signature):
    response = create_client(signature).get("/")
    [script] = re.findall(r"(?s)<script>(.*?)</script>", response.text)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    assert f"default-src 'none'; script-src 'sha256-{digest}';" in response.headers["Content-Security-Policy"]


def test_form_describes_required_input(signature, matrix_signature):
    assert "CEL files of the chip Simulated" in create_client(signature).get("/").text
    assert "300 features, with ids such as g0, " in create_client(matrix_signature).get("/").text


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([("x.csv", b"")], "x.csv is empty"),
        ([], "No file"),
        ([("x.csv", b"id,a\nother,1\nids,2\n")], "g0"),
        ([("x.csv", b"1"), ("x.csv", b"2")], "have the name x.csv"),
        ([("x", b"1"), ("x/y.csv", b"2")], "have the name x/y.csv"),
    ],
)
def test_error_names_cause_without_flag_or_scratch_path(files, message, matrix_signature, temporary_directory):
    response = post_form(create_client(matrix_signature), files)
    assert response.status_code == 400 and message in get_visible_text(response)
    assert (
        "--" not in get_visible_text(response)
        and str(temporary_directory) not in response.text
        and not any(temporary_directory.iterdir())
    )


def test_note_refers_to_control_instead_of_command(matrix_signature):
    frame = make_matrix((1, 0), first=500)[0]
    reversed_ids = frame.set_axis(frame.index[::-1])
    assert "samescale.adapt()" in matrix_signature.diagnose(reversed_ids)[0].note
    text = get_visible_text(post_form(create_client(matrix_signature), [("x.csv", reversed_ids.to_csv().encode())]))
    assert "No call" in text and not re.search(r"samescale[ .]adapt", text) and "“Adapt to this site”" in text


def test_sample_file_is_named_after_directory(matrix_signature):
    frame = make_matrix((1, 1), first=500)[0]
    header = "Name\tLength\tEffectiveLength\tTPM\tNumReads\n"
    files = [
        (
            f"run/{name}/quant.sf",
            (header + "".join(f"{gene}\t9\t8\t1\t{n}\n" for gene, n in frame[name].items())).encode(),
        )
        for name in frame
    ]
    text = get_visible_text(post_form(create_client(matrix_signature), files))
    assert "2 of 2 samples got a call" in text and "m500" in text and "m501" in text
    assert 'reading "NumReads"' in text  # The same log message as the command prints.


def test_adapt_accepts_class_proportions_and_annotation(matrix_signature, tmp_path):
    frame = make_matrix((2, 6), first=700)[0].rename(index=lambda gene: f"probe_{gene[1:]}")
    annotation = "ID,Gene Symbol\n" + "".join(f"probe_{number},g{number}\n" for number in range(300))
    client, files = create_client(matrix_signature), [("site.csv", frame.to_csv().encode())]
    rejection = post_form(client, files, "/adapt")
    assert (
        rejection.status_code == 400
        and "“Annotation tables”" in rejection.text
        and "--" not in get_visible_text(rejection)
    )
    assert "a number for each class" in post_form(client, files, "/adapt", **{"mix-0": "25", "mix-1": ""}).text
    mix = {"mix-0": "25", "mix-1": "75"}
    report = post_form(client, files, "/adapt", annotation=[("genes.csv", annotation.encode())], **mix)
    assert "--" not in get_visible_text(report) and not re.search(
        r"samescale[ .](describe|show|adapt|validate)", get_visible_text(report)
    )
    (tmp_path / "site.signature").write_bytes(client.get(f"{report.request.path}/signature").data)
    adaptation = ss.load_signature(tmp_path / "site.signature").adaptation
    assert adaptation.mix == {"c0": 0.25, "c1": 0.75} and adaptation.parent == matrix_signature.checksum


def test_opened_adaptation_is_used(matrix_signature):
    adapted, client = ss.adapt(matrix_signature, make_matrix((4, 4), first=700)[0]), create_client(matrix_signature)
    url = f"/?signature={adapted.checksum}"
    assert post_form(client, make_table_upload(), url).status_code == 404  # As from a tab that outlived its server.
    assert url in post_form(client, [], "/open", signature=[("site.signature", adapted.to_bytes())]).text
    assert adapted.checksum in get_visible_text(post_form(client, make_table_upload(), url))


def test_unrelated_signature_is_named_on_each_page_and_adapted(matrix_signature, signature):
    client, checksum = create_client(signature), matrix_signature.checksum
    form = post_form(client, [("other.signature", matrix_signature.to_bytes())])
    report = post_form(client, make_table_upload(), f"/?signature={checksum}")
    for response in (form, report, client.get(f"/adapt?signature={checksum}")):
        assert re.search(rf"Another signature is in use: .*\s+\(checksum  {checksum[:8]}", get_visible_text(response))
    assert f'href="/adapt?signature={checksum}"' in form.text and "is in use" not in client.get("/").text

    for _ in range(2):  # The form of the adapted signature adapts its parent again.
        report = post_form(client, make_table_upload((4, 4), first=700), f"/adapt?signature={checksum}")
        [checksum] = re.findall(r'signature=(\w+)">Diagnose with it', report.text)
        assert matrix_signature.checksum in report.text and checksum != matrix_signature.checksum


@pytest.mark.parametrize("sheet", [b"sample,class\nm500,c0\n", b"Patient ID,age,sex\nm500,33,f\nm501,40,m\n"])
def test_sample_sheet_is_no_sample_and_renames_none(sheet, matrix_signature):
    client = create_client(matrix_signature)
    error = get_visible_text(post_form(client, [("sheet.csv", sheet)]))
    assert "sheet.csv seems to be a sample sheet" in error and "“Sample sheet”" in error
    report = post_form(client, [*make_table_upload(), ("sheet.csv", sheet)])
    assert "<h1>m500</h1>" in report.text and "Skipped 1 file" in report.text


def test_signature_among_files_is_opened_and_used(matrix_signature):
    adapted, client = ss.adapt(matrix_signature, make_matrix((4, 4), first=700)[0]), create_client(matrix_signature)
    signature_upload, stale_url = [("Site.SIGNATURE", adapted.to_bytes())], f"/?signature={adapted.checksum}"
    assert "Open its file" in client.get(stale_url).text
    report = post_form(client, signature_upload + make_table_upload(), stale_url)
    assert "Diagnosis report" in report.text and adapted.checksum in report.text
    assert "Adapted to a site" in post_form(client, signature_upload).text
    assert "has 2 signatures" in post_form(client, [*signature_upload, ("b.signature", b"")]).text
    assert "x.signature" in post_form(client, [("x.signature", b"truncated")]).text


def test_stale_tab_reaches_other_forms_but_runs_no_job(matrix_signature):
    client = create_client(matrix_signature)
    assert all(client.get(f"{path}?signature=0").status_code == 200 for path in ("/adapt", "/open"))
    response = post_form(client, make_table_upload((4, 4)), "/adapt?signature=0")
    assert response.status_code == 404 and "Start again" in response.text


def test_oldest_result_is_evicted(matrix_signature):
    client, files = create_client(matrix_signature), make_table_upload()
    first, second, *_ = (post_form(client, files).request.path for _ in range(MAX_STORED_RESULTS + 1))
    assert "That result has expired" in client.get(first).text and client.get(second).status_code == 200


@given(st.text("./\\: a肺\0\udc80", max_size=20) | st.text(min_size=300))
def test_sanitized_path_stays_inside_directory(name):
    path = sanitize_upload_path(name)
    assert path.parts and not path.is_absolute() and ".." not in path.parts
    assert all(len(part.encode()) <= 255 and "\0" not in part for part in path.parts)


def test_sanitized_path_keeps_directories_and_extension():
    assert sanitize_upload_path("ward 3/肺/Müller.CEL.gz") == Path("ward 3", "肺", "Müller.CEL.gz")
    assert sanitize_upload_path("肺" * 200 + ".CEL.gz").name.endswith("肺.CEL.gz")


@pytest.mark.parametrize(
    ("headers", "status_code"),
    [
        ({"Host": "other.example"}, 400),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://localhost:9"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
def test_other_hosts_and_origins_are_rejected(matrix_signature, headers, status_code):
    response = post_form(create_client(matrix_signature), make_table_upload(), headers=headers)
    assert response.status_code == status_code and matrix_signature.checksum not in response.text


def test_truncated_form_is_rejected(signature, temporary_directory):
    body = b'--x\r\nContent-Disposition: form-data; name="files"; filename="a.CEL"\r\n\r\nhalf of a file'
    response = create_client(signature).post("/", data=body, content_type="multipart/form-data; boundary=x")
    assert (
        response.status_code == 400
        and "upload is incomplete" in response.text
        and not any(temporary_directory.iterdir())
    )


def test_too_many_files_are_rejected(signature, monkeypatch):
    monkeypatch.setattr("samescale.web.uploads.MAX_UPLOAD_FILES", 2)
    response = post_form(create_client(signature), [(f"{number}.CEL", b"x") for number in range(3)])
    assert response.status_code == 413 and "20,000 files" in response.text


def test_oversized_request_is_rejected_before_body_is_read(run_server, signature):
    with run_server(signature) as (_, url, _):
        connection = http.client.HTTPConnection(urlsplit(url).netloc)
        connection.request("POST", "/", headers={"Content-Length": str(2**30 + 1)})
        response = connection.getresponse()
        assert response.status == 413 and "the limit is 1 GiB" in response.read().decode()


def test_port_in_use_error_names_flag(signature_file):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert (
            "--port"
            in run_cli("serve", signature_file, "--port", listener.getsockname()[1], expected_exit_code=1).stderr
        )


@pytest.mark.parametrize(("platform", "expected"), [("linux", True), ("win32", False)])
def test_address_is_reusable_except_on_windows(platform, expected, matrix_signature, monkeypatch):
    monkeypatch.setattr("samescale.web.serve.sys", SimpleNamespace(platform=platform))
    with closing(_Server(matrix_signature, JobQueue(), 0)) as server:
        assert bool(server.socket.getsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR)) == expected
