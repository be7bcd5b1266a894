import csv
import json
import re
from html.parser import HTMLParser

import pandas as pd
import pytest
from scipy import stats

import robolit
from robolit import RobolitError
from robolit.cli import main

PROTOCOL = {"benchmark": "libero-shifts", "render": "draft", "image_size": 128, "prompts": "clean", "execute_steps": 10}


def write(folder, successes, count=100, task="pick", policy=None, protocol=None, first=0, **extra):
    """`successes` holds, by axis, how many of the first episodes succeed."""
    folder.mkdir(parents=True)
    records = [
        {"task": task, "axis": axis, "episode": index, "success": index < wins} | extra
        for axis, wins in successes.items()
        for index in range(first, count)
    ]
    (folder / "episodes.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    if policy or protocol:
        identity = {"name": folder.name, "id": str(folder), "family": str(folder)} | (policy or {})
        manifest = {"format_version": 1, "protocol": PROTOCOL | (protocol or {}), "policy": identity}
        (folder / "protocol.json").write_text(json.dumps(manifest | {"command": f"robolit eval {identity['name']}"}))
    return folder


def test_real_rollouts_give_84_against_99(test_data, tmp_path, capfd):
    outcomes = {}
    for name in ("openvla", "vla_jepa"):
        table = pd.read_parquet(test_data / "libero_spatial" / "rollouts" / f"{name}.parquet").drop_duplicates(
            "episode_id"
        )
        table = table.assign(task=table["task_id"], axis="clean", episode=table["init_state_id"])
        (tmp_path / name).mkdir()
        shuffled = table[["task", "axis", "episode", "success"]].sample(frac=1, random_state=len(name))
        shuffled.to_json(tmp_path / name / "episodes.jsonl", orient="records", lines=True)
        outcomes[name] = table.set_index(["task", "episode"])["success"].sort_index()
    assert main(["compare", str(tmp_path / "openvla"), str(tmp_path / "vla_jepa"), "--json"]) == 0
    document = json.loads(capfd.readouterr().out)
    clean, (first, second) = document["axes"]["clean"], outcomes.values()
    assert [rate["estimate"] for rate in clean["success"].values()] == [0.84, 0.99]
    expected = stats.binomtest(int((first & ~second).sum()), int((first != second).sum())).pvalue
    assert clean["difference"]["p_value"] == pytest.approx(expected) and expected < 0.001
    for difference in (clean["difference"], document["overall"]["difference"]):
        assert 0.05 < difference["low"] < difference["estimate"] == pytest.approx(0.15) and difference["high"] < 0.25
    assert document["verdict"][0].startswith("vla_jepa does better than openvla")


def test_overall_leaves_out_clean_and_p_is_corrected_across_axes(tmp_path):
    first = write(tmp_path / "a", {"clean": 90, "camera": 40, "light": 50})
    document = robolit.compare(first, write(tmp_path / "b", {"clean": 90, "camera": 70, "light": 56})).document
    assert document["overall"]["success"]["a"]["estimate"] == pytest.approx(0.45)
    assert document["overall"]["difference"]["estimate"] == pytest.approx(0.18)
    light = document["axes"]["light"]["difference"]
    assert (light["p_value"], light["p_adjusted"]) == pytest.approx((2 / 64, 4 / 64))
    assert document["verdict"][1].startswith("Corrected for 3 axes, b does better on camera;")
    assert any("No blind control" in note for note in document["notes"])


@pytest.mark.parametrize(
    ("count", "wins", "words"),
    [
        (20, (10, 12), "not enough episodes to tell; about"),
        (2000, (1000, 1002), "under 5 points"),
        (50, (40, 20), "worse"),
    ],
)
def test_the_verdict_says_only_what_the_episodes_allow(tmp_path, count, wins, words):
    folders = [write(tmp_path / name, {"clean": n}, count) for name, n in zip("ab", wins, strict=True)]
    assert words in robolit.compare(*folders).document["verdict"][0]


def test_results_break_down_by_suite_task_and_difficulty(tmp_path):
    for shard, (task, level, wins) in enumerate([("open", 1, 9), ("lift", 5, 2)]):
        identity = {"name": "p", "id": "p", "family": "p"}
        write(tmp_path / str(shard), {"camera": wins, "light": 4}, 10, task, identity, suite="goal", difficulty=level)
    document = robolit.compare(tmp_path).document

    def rates(part):
        return {name: row["success"]["p"]["estimate"] for name, row in document[part].items()}

    assert rates("suites") == pytest.approx({"goal": 0.475})
    assert rates("tasks") == pytest.approx({"open": 0.65, "lift": 0.3})
    assert rates("difficulties") == pytest.approx({"1": 0.65, "5": 0.3})
    assert rates("axis_difficulties") == {"camera 1": 0.9, "camera 5": 0.2, "light 1": 0.4, "light 5": 0.4}


def test_blind_is_the_floor(tmp_path):
    folders = [write(tmp_path / name, {"camera": n}) for name, n in (("baseline", 55), ("lit", 90), ("blind", 60))]
    sentences = robolit.compare(folders, out=tmp_path / "r.html").document["verdict"]
    assert [sentence.split()[0] for sentence in sentences if "no better" in sentence] == ["baseline"]
    plots = (tmp_path / "r.html").read_text().split("<svg")[1:]
    assert len(plots) == 2 and all('class="floor"' in plot for plot in plots)


def test_different_protocols_are_refused_by_name(tmp_path):
    first = write(tmp_path / "a", {"clean": 5}, protocol={"seed": 0})
    with pytest.raises(RobolitError, match="execute_steps is 10 there and 5 here"):
        robolit.compare(first, write(tmp_path / "b", {"clean": 5}, protocol={"seed": 0, "execute_steps": 5}))


def test_partial_results_and_errors_are_left_out_for_all_and_marked(tmp_path):
    whole, half = write(tmp_path / "a", {"clean": 50}), write(tmp_path / "b", {"clean": 50}, count=50)
    with (half / "episodes.jsonl").open("a") as file:
        file.write('{"task": "pick", "axis": "clean", "episode": 50, "success": null}')
    comparison = robolit.compare(whole, half)
    assert comparison.document["partial"] and comparison.document["episodes"] == 50
    assert comparison.document["overall"]["success"]["a"]["estimate"] == 1
    assert "(partial)" in str(comparison) and "1 ended in a simulator error" in str(comparison)


def test_shards_merge_seeds_pool_and_nothing_counts_twice(tmp_path):
    def lit(folder, seed, **options):
        return write(
            tmp_path / folder,
            {"clean": 60 + 10 * seed},
            policy={"name": "lit", "family": "f", "id": f"{seed}"},
            **options,
        )

    folders = [lit("a", 0, count=30), lit("b", 0, first=30), lit("c", 1)]
    document = robolit.compare(tmp_path).document
    assert [(policy["name"], policy["seeds"]) for policy in document["policies"]] == [("lit", 2)]
    assert document["overall"]["success"]["lit"]["estimate"] == 0.65 and not document["partial"]
    with pytest.raises(RobolitError, match="count twice"):
        robolit.compare(*folders, folders[0])


@pytest.mark.parametrize("ours", [True, False])
def test_results_are_found_at_any_depth_through_links_and_inside_other_results(tmp_path, ours):
    def scored(folder, name, seed, wins, **options):
        identity = {"name": name, "family": name, "id": f"{name}{seed}"}
        write(tmp_path / folder, {"clean": wins}, policy=identity if ours else None, **options)

    scored("all/baseline", "baseline", 0, 50)
    scored("all/lit/seed0", "lit", 0, 90)
    scored("all/lit/seed1/shard0", "lit", 1, 10, count=50)
    scored("all/lit/seed1/shard1", "lit", 1, 10, first=50)
    scored("all/baseline/inside", "inside", 0, 1)
    scored("elsewhere/a/b/c/far", "far", 0, 2)
    (tmp_path / "all" / "link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "all" / "lit" / "loop").symlink_to(tmp_path / "all")
    document = robolit.compare(tmp_path / "all").document
    seeds = {policy["name"]: policy["overall_by_seed"] for policy in document["policies"]}
    assert seeds == {"baseline": [0.5], "inside": [0.01], "lit": [0.9, 0.1], "far": [0.02]}
    assert document["overall"]["differences"]["lit"]["estimate"] == 0 and not document["partial"]


def test_what_cannot_be_read_is_named(tmp_path, capfd):
    write(tmp_path / "a", {"clean": 5})
    (tmp_path / "unmounted").symlink_to(tmp_path / "nowhere")
    (tmp_path / "a" / "episodes (1).jsonl").touch()
    robolit.compare(tmp_path)
    shown = capfd.readouterr().err
    assert "unmounted is left out" in shown and "episodes (1).jsonl is left out" in shown
    (write(tmp_path / "b" / "seed1", {"clean": 5}, policy={"name": "b"}) / "episodes.jsonl").unlink()
    with pytest.raises(RobolitError, match=r"seed1 has a protocol\.json and no episodes"):
        robolit.compare(tmp_path)


@pytest.mark.parametrize(("seeds", "limited"), [((1, 1), True), ((3, 1), True), ((1, 3), True), ((3, 3), False)])
def test_from_one_seed_each_claim_says_that_it_is_about_the_policies(tmp_path, seeds, limited):
    for name, wins, count in zip(("baseline", "lit"), (20, 80), seeds, strict=True):
        for seed in range(count):
            write(tmp_path / name / f"seed{seed}", {"camera": wins + seed, "light": wins})
    comparison = robolit.compare(tmp_path, out=tmp_path / "r.html")
    comparison.save(tmp_path / "r.md")
    pages = [(tmp_path / name).read_text() for name in ("r.html", "r.md")]
    for shown in ("\n".join(comparison.document["verdict"]), str(comparison), *pages):
        claims = re.findall(r"lit does better[^\n<]*", shown)
        assert ["about these policies, not their recipes" in claim for claim in claims] == [limited] * 2


def test_rivals_of_one_name_stay_apart_and_published_seeds_pool(tmp_path):
    rivals = [write(tmp_path / folder / "out", {"clean": 5}) for folder in "ab"]
    assert len({policy["name"] for policy in robolit.compare(rivals).document["policies"]}) == 2
    seeds = [write(tmp_path / "lit" / f"seed{seed}", {"clean": 5}) for seed in range(3)]
    assert robolit.compare(seeds).document["policies"][0]["seeds"] == 3


def test_namesakes_are_told_apart_by_where_all_of_their_seeds_are(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder, family in {"a/0": "a", "a/1": "a", "b/0": "b", "b/1": "b", "b/2": "c"}.items():
        write(tmp_path / folder, {"clean": 5}, policy={"name": "lit", "family": family})
    names = [policy["name"] for policy in robolit.compare("a", "b").document["policies"]]
    assert names == ["lit (a)", "lit (b/0 and 1 more)", "lit (b/2)"]
    assert robolit.compare("a/0", tmp_path / "a/1", "b/2").document["policies"][0]["name"] == "lit (a/0 and 1 more)"


def test_seeds_from_two_copies_of_the_data_pool_only_when_asked_and_the_report_says_so(tmp_path, capfd):
    def scored(name, seed, family, wins):
        policy = {"name": name, "family": family, "seed": seed}
        write(tmp_path / name / f"{family}{seed}", {"clean": wins}, policy=policy)

    scored("baseline", 0, "here", 10)
    scored("lit", 0, "here", 60)
    scored("lit", 1, "there", 80)
    apart = robolit.compare(tmp_path).document
    assert [policy["seeds"] for policy in apart["policies"]] == [1, 1, 1]
    assert apart["notes"][-1].startswith("Results named lit are kept apart")

    main(["compare", str(tmp_path), "--pool-by-name", "--json"])
    pooled = json.loads(capfd.readouterr().out)
    assert [(policy["name"], policy["seeds"]) for policy in pooled["policies"]] == [("baseline", 1), ("lit", 2)]
    assert pooled["overall"]["success"]["lit"]["estimate"] == 0.7
    assert pooled["notes"][-1].startswith("Pooled by name: the seeds of lit differ")

    scored("lit", 0, "there", 61)
    with pytest.raises(RobolitError, match="both seed 0 of lit"):
        robolit.compare(tmp_path, pool_by_name=True)


LINE = '{"task": "a", "axis": "clean", "episode": 0, "success": true}\n'


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + LINE,
        LINE.replace("clean", " Clean "),
        LINE.replace("\n", "\r\n\r\n"),
        LINE.strip(),
        LINE.replace("true", "1").replace("0", "0.0"),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(tmp_path, text):
    plain, saved = write(tmp_path / "a", {"clean": 1}, 1, task="a"), write(tmp_path / "b", {})
    (saved / "episodes.jsonl").write_bytes(text.encode())
    assert robolit.compare(plain, saved).document["overall"]["success"]["b"]["estimate"] == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no episodes"),
        (LINE * 2, "Record 2 .* repeats"),
        (LINE + LINE[:20], "Line 2"),
        (LINE.replace("true", '"false"'), "success 'false'"),
        (LINE.replace("true", "0.5"), "success 0.5"),
        (LINE.replace('"axis"', '"shift"'), "has no axis"),
        (LINE + LINE.replace('"a"', '"A."'), r"task 'A\.', and elsewhere it is 'a'"),
        ("[1]\n", "not a JSON object"),
        (LINE.replace("true", "null"), "nothing can be compared"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "episodes.jsonl").write_text(text)
    with pytest.raises(RobolitError, match=message):
        robolit.compare(tmp_path)


def test_names_stay_text_everywhere(tmp_path):
    name = '=cmd|<script>"x"</script> 50% \\input{a_b} [red]\x1b[2J'
    (tmp_path / "secret.mp4").write_text("secret")
    folders = [
        write(tmp_path / folder, {name: 5, "clean": 9}, 10, name, {"name": name + folder}, video="../secret.mp4")
        for folder in "ab"
    ]
    comparison = robolit.compare(folders)
    saved = {}
    for suffix in ("html", "tex", "csv", "md"):
        comparison.save(tmp_path / f"r.{suffix}")
        saved[suffix] = (tmp_path / f"r.{suffix}").read_text()

    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed(saved["html"])
    assert not {"script", "video", "link"} & set(tags) and name + "a" in texts and f"robolit eval {name}a" in texts
    assert "\\input" not in saved["tex"] and r"50\% \textbackslash{}input\{a\_b\} {[}red{]}" in saved["tex"]
    assert not any(cell.startswith("=") for row in csv.reader(saved["csv"].splitlines()) for cell in row)
    assert r"=cmd\|\<script\>" in saved["md"]
    assert "[red]" in str(comparison) and "\x1b" not in str(comparison)
    with pytest.raises(RobolitError, match=r"Choose from: \.html"):
        comparison.save(folders[0] / "episodes.jsonl")
