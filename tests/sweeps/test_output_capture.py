"""The parts behind `logs`: redaction, the cap on size, and the pipe to the process that writes the files."""

import random
import subprocess
import sys

import pytest

from sweeps.common.redaction import redacted, secret_values
from sweeps.record import output_files
from sweeps.record.output_files import OutputWriter, read_lines, segments
from sweeps.scheduling.output_process import message, parsed

# Made up, and put together here so that no scanner takes this file for a leak.
FILLER = "a1B2c3D4e5" * 4


@pytest.mark.parametrize(
    ("form", "secret"),
    [
        ("using {} now", "AKIA" + "ABCD1234" * 2),
        ("login({})", "hf_" + FILLER),
        ("{}", "ghp_" + FILLER),
        ("key {}", "wandb_v1_" + FILLER),
        ("jwt {}", f"eyJ{FILLER}.{FILLER}.{FILLER}"),
        ("-----BEGIN RSA PRIVATE KEY-----{}-----END RSA PRIVATE KEY-----", f"\n{FILLER}\n{FILLER}==\n"),
        ("https://me:{}@example.com/a", "p@ss"),
        ("{{'Authorization': 'Bearer {}'}}", FILLER),
        ("{{'db_password': '{}'}}", "hunter2"),
        ("WANDB_API_KEY={} python", FILLER),
        ("aws_secret_access_key = {}", f"{FILLER}/+"),
        ("https://example.com/a?X-Amz-Signature={}&b=1", FILLER),
    ],
)
def test_the_usual_forms_of_credentials_are_masked(form, secret):
    masked = redacted(form.format(secret), [])
    assert masked == form.format("[redacted]") == redacted(masked, [])


@pytest.mark.parametrize(
    "text",
    [
        'Missing key(s) in state_dict: "layers.0.blocks.1.attn.qkv.weight"',
        "cls_token = self.embed(x)  # token: torch.Size([1, 197, 768])",
        "key: encoder.layer1.conv2.weight, sha256 " + "0123456789abcdef" * 4,
        "Basic convolutional-blocks from http://localhost:8080/a@b, task-specific-normalisation-layer",
    ],
)
def test_ordinary_training_output_is_left_alone(text):
    assert redacted(text, []) == text


def test_variables_are_secret_by_their_names(tmp_path):
    secret = {
        "AWS_SECRET_ACCESS_KEY": "/" + "x" * 5000,
        "hf_token": "12345678",
        "DB_PASS": "two long\nlong lines",
    }
    plain = {"TOKENIZERS_PARALLELISM": "something", "USE_TOKEN": "true", "MY_CREDENTIALS": str(tmp_path)}
    assert set(secret_values(secret | plain)) == {"/" + "x" * 5000, "12345678", "two long", "long lines"}


@pytest.mark.parametrize("seed", range(20))
def test_the_pipe_is_parsed_alike_wherever_its_reads_end(seed):
    draw, mark = random.Random(seed), b"\0mark"
    pieces = [b"\0ma", b"\n", b"x", b"\0", "\n\0é", "text"]
    sent = draw.choices(pieces, k=60)
    data = b"".join(each if isinstance(each, bytes) else message(mark, "text", each) for each in sent) + b"."
    cuts = sorted(draw.sample(range(len(data)), 80))
    chunks = (data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True))

    def joined(parts):
        return b"".join(each if isinstance(each, bytes) else f"<{each}>".encode() for each in parts)

    assert joined(content for found in parsed(chunks, mark) for _, content in found) == joined([*sent, b"."])


@pytest.mark.parametrize("seed", range(10))
def test_long_output_keeps_its_start_and_end_across_attempts(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(output_files, "SEGMENT_BYTES", 200)
    draw, folder, count, followed, offset = random.Random(seed), tmp_path / "logs" / "job", 0, [], 0
    while count < 400:
        writer = OutputWriter(folder, 0)
        for _ in range(draw.randint(1, 6)):
            writer.append(1, map(str, range(count, count := count + draw.randint(0, 9))))
            for _, text, offset in read_lines(segments(folder).get(0, {}), offset):  # noqa: B007, B020
                followed.append(text)
    assert followed == list(map(str, range(count)))
    texts = [text for _, text, _ in read_lines(segments(folder)[0], 0)]
    [gap] = [index for index, text in enumerate(texts) if "left out" in text]
    start, end = texts[:gap], texts[gap + 1 :]
    assert (start, end) == (followed[:gap], followed[-len(end) :])
    assert min(len(start), len(end)) >= 20
    left_out = sum(len(f"1.000 {text}\n") for text in followed[gap : -len(end)])
    assert texts[gap] == f"[{left_out:,} bytes of output are left out here]"
    assert sum(path.stat().st_size for path in folder.iterdir()) < 3 * 210


def captured(folder, code, echoes=True):
    """Runs `code` as a job in a new process. Returns that process, and the lines in the job's files."""
    script = (
        "import ctypes, io, logging, os, sys, time, pathlib\n"
        "from sweeps.scheduling.capture import capturing\n"
        f"job = capturing(pathlib.Path({str(folder / 'logs' / 'job')!r}), 0, {echoes})\n{code}"
    )
    # This waits for the process that writes the files too, since it shares standard error.
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=200)
    return done, [text for _, text, _ in read_lines(segments(folder / "logs" / "job").get(0, {}), 0)]


@pytest.mark.parametrize("echoes", [False, True])
def test_python_native_and_child_output_keep_their_order_up_to_a_crash(tmp_path, echoes):
    code = """
with job:
    print("python é")
    os.write(1, b"native\\n")
    if not os.fork():
        print("child")
        os._exit(0)
    os.wait()
    print("10%\\r\\x1b[32m100%\\x1b[0m", file=sys.stderr)
    print("last words", end=" ")
    ctypes.string_at(0)
"""
    done, lines = captured(tmp_path, code, echoes)
    assert lines[:5] == [
        "python é",
        "native",
        "child",
        "100%",
        "last words Fatal Python error: Segmentation fault",
    ]
    assert any("in string_at" in line for line in lines)
    assert done.stdout == "python é\nchild\nlast words " * echoes
    assert ("native" in done.stderr, "Segmentation fault" in done.stderr) == (echoes, echoes)


def test_a_notebooks_streams_are_copied_and_then_left_as_they_were(tmp_path):
    code = """
sys.stdout = sys.stderr = cell = io.StringIO()
logging.basicConfig(format="%(message)s")
with job:
    print("printed")
    logging.warning("logged")
    ctypes.CDLL(None).puts(b"buffered in C")
print("after")
os.write(1, cell.getvalue().encode())
"""
    done, lines = captured(tmp_path, code)
    assert (done.stdout, lines) == ("printed\nlogged\nafter\n", ["printed", "logged", "buffered in C"])


def test_a_secret_is_masked_in_pieces_in_long_lines_and_when_it_is_set_late(tmp_path):
    code = """
with job:
    os.environ["LATE_TOKEN"] = "open-sesame"
    print("open-", end="")
    time.sleep(0.3)
    os.write(2, b"sesame\\n")
    for _ in range(9000):
        os.write(2, b"open-sesame")
"""
    _, lines = captured(tmp_path, code, echoes=False)
    assert (lines[0], "".join(lines[1:])) == ("[redacted]", "[redacted]" * 9000)


def test_a_silent_job_leaves_no_file_and_a_missing_run_folder_stops_no_job(tmp_path):
    assert captured(tmp_path, "with job: pass")[0].returncode == 0
    assert captured(tmp_path / "gone", "with job: print('x\\n' * 10**5)", echoes=False)[0].returncode == 0
    assert list(tmp_path.iterdir()) == []
