"""The files in deploy/monitoring/, with promtool and with a real Prometheus that scrapes a real cluster."""

import json
import re
import shutil
import subprocess
import urllib.parse
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
MONITORING = ROOT / "deploy/monitoring"
RULES = [rule for group in yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"] for rule in group["rules"]]
CASES = [
    case
    for test in yaml.safe_load((MONITORING / "alerts.test.yml").read_text())["tests"]
    for case in test["alert_rule_test"]
]
DASHBOARD = json.loads((MONITORING / "grafana.json").read_text())
PANELS = {panel["title"]: panel["targets"] for panel in DASHBOARD["panels"] if panel["type"] != "row"}


def with_variables(expression, queue=".+"):
    return expression.replace("$job", "latchq").replace("$queue", queue).replace("$__rate_interval", "5m")


@pytest.fixture(scope="module")
def prometheus(cluster, tmp_path_factory, get, eventually):
    """Calls the API of a Prometheus that has the sample config's job with TLS and a token."""
    directory = tmp_path_factory.mktemp("prometheus")
    config = yaml.safe_load((MONITORING / "prometheus.yml").read_text())
    [job] = config["scrape_configs"] = [job for job in config["scrape_configs"] if job["job_name"] == "latchq"]
    job["static_configs"] = [{"targets": [node.address for node in cluster.nodes]}]
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    (directory / "prometheus.yml").write_text(yaml.safe_dump(config))
    for file in (MONITORING / "alerts.yml", cluster.credentials / "ca.pem", cluster.credentials / "prometheus.token"):
        shutil.copy(file, directory)
    log = directory / "log"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"]
    with log.open("w") as stderr, subprocess.Popen(["prometheus", *flags], cwd=directory, stderr=stderr) as server:
        try:
            address = eventually(lambda: re.search(r'"Listening on" (?:\S+ )?address=(\S+)', log.read_text()))[1]
            eventually(lambda: get(f"http://{address}/-/ready")[0] == 200)

            def call(path, **parameters):
                status, text = get(f"http://{address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}")
                assert status == 200, text
                return json.loads(text)["data"]

            def has_seen_work():
                cluster.cli("publish", "bursts", "--lines", "-", input="body\n" * 20)
                return (
                    len(call("query", query='rate(latchq_pool_waits_total{worker="burster"}[5m]) > 0')["result"]) == 3
                )

            eventually(lambda: len(call("query", query="latchq_node_ready == 1")["result"]) == 3)
            eventually(has_seen_work)
            yield call
        finally:
            server.kill()


@pytest.fixture
def query(prometheus):
    return lambda expression: prometheus("query", query=expression)["result"]


def test_the_rules_pass_their_tests():
    subprocess.run(["promtool", "test", "rules", MONITORING / "alerts.test.yml"], check=True)


def test_the_sample_config_is_valid():
    subprocess.run(["promtool", "check", "config", "--syntax-only", MONITORING / "prometheus.yml"], check=True)


def test_every_alert_is_tested_both_firing_and_quiet():
    tested = {(case["alertname"], bool(case["exp_alerts"])) for case in CASES}
    assert tested == {(rule["alert"], fires) for rule in RULES for fires in (True, False)}


def test_the_manual_lists_every_alert(manual):
    listed = {name: (cells[0], cells[2]) for name, cells in manual.items() if name.startswith("Latchq")}
    assert listed == {rule["alert"]: (rule["labels"]["severity"], rule.get("for", "")) for rule in RULES}


def test_every_alerts_command_runs(cluster):
    for command in {alert["exp_annotations"]["command"] for case in CASES for alert in case["exp_alerts"]}:
        cluster.cli(*command.split()[1:])


def test_every_selector_matches_a_real_series(query):
    expressions = [rule["expr"] for rule in RULES] + [it["expr"] for targets in PANELS.values() for it in targets]
    expressions += [it["query"] for it in DASHBOARD["templating"]["list"]]
    selectors = set(re.findall(r"\b(?:latchq_\w+|up\b)(?:\{.*?\})?", with_variables("\n".join(expressions))))
    assert [selector for selector in selectors if not query(selector)] == []


def test_the_rules_evaluate_and_a_pause_sets_none_off(prometheus, eventually):
    def states():
        rules = [rule for group in prometheus("rules")["groups"] for rule in group["rules"]]
        return {rule["name"]: rule["state"] for rule in rules if rule["health"] == "ok"}

    eventually(lambda: len(states()) == len(RULES))
    # The disk is the test machine's, and may well be slow or full.
    active = {name for name, state in states().items() if state != "inactive" and "Disk" not in name}
    assert active == set()


def test_every_panel_has_data_for_its_legend(query):
    for title, targets in PANELS.items():
        for target in targets:
            found = query(with_variables(target["expr"]))
            assert found, title
            assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= found[0]["metric"].keys(), title


def test_the_dashboard_counts_nothing_once_for_each_node(cluster, query):
    def shown(title, queue=".+"):
        return [float(it["value"][1]) for it in query(with_variables(PANELS[title][0]["expr"], queue))]

    assert shown("Ready", "(orders|reports)") == [4 + 2]
    assert shown("Dead letters") == [2]
    assert shown("Nodes to spare") == [1]
    assert shown("Busy instances, by handler", "reports") == [1]
    assert shown("Latches closed") == [2]
    [leader] = query(with_variables(PANELS["Leader"][0]["expr"]))
    assert leader["metric"]["node"] == cluster.leader().name


def test_the_manuals_queries_have_data(query):
    [block] = re.findall(r"```promql\n(.*?)```", (ROOT / "docs/monitoring.md").read_text(), re.DOTALL)
    assert all(map(query, block.split("\n\n")))
