"""The dashboard, the alerts and the docs, against what a real controller exports."""

import json
import re
import shutil
import subprocess
from collections import defaultdict

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.install.helpers import eventually
from tests.support.operator_tools import CHART, prometheus
from tests.support.specs import job_document, short

ALERTS = CHART.parent / "monitoring" / "alerts.yaml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
PANELS = json.loads((ALERTS.parent / "dashboard.json").read_text())["panels"]
QUERIES = [
    (target["expr"].replace("$__rate_interval", "5m"), target["legendFormat"])
    for panel in PANELS
    for target in panel["targets"]
]

# For each alert, series that set it off.
TROUBLE = {
    "GpuJobNoLeader": {"gpujob_leader": "0x60"},
    "GpuJobWatchStalled": {'gpujob_watch_stalled{resource="pods"}': "1x60"},
    "GpuJobReconcileErrors": {'gpujob_reconciles_total{result="error"}': "0+1x60"},
    "GpuJobQueueSlow": {
        f'gpujob_queue_wait_seconds_bucket{{le="{le}"}}': "0+1x60" for le in (30, "+Inf")
    },
    "GpuJobApiErrors": {'gpujob_api_requests_total{code="503"}': "0+1x60"},
    "GpuJobNodesFailing": {
        'gpujob_job_restarts_total{source="cluster",cause="NodeLost"}': "0+1x60"
    },
    "GpuJobGpuTimeLost": {'gpujob_gpu_seconds_total{outcome="lost"}': "0+36000x60"},
}


def test_every_query_names_metrics_labels_and_values_that_exist(cluster, jobs, start):
    controller = start(cluster.kubeconfig, "-n", jobs.namespace)
    jobs.submit(job_document(short(), "unmistakable"))
    eventually(lambda: controller.metric("gpujob_reconciles_total"))
    text = controller.get("/metrics")[1]
    assert "unmistakable" not in text
    assert jobs.namespace not in text

    exported = defaultdict(lambda: defaultdict(set))
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            labels = exported[sample.name]
            for label, value in sample.labels.items():
                labels[label].add(value)

    for query, legend in [*QUERIES, *((r["expr"], r["annotations"]["summary"]) for r in RULES)]:
        grouped = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
        shown = re.findall(r"{{ ?(?:\$labels\.)?(\w+)", legend)
        selectors = re.findall(r"(gpujob_\w+)(?:{(.*?)})?", query)
        assert selectors, query
        for name, matchers in selectors:
            assert name in exported, query
            assert {*grouped, *shown} <= exported[name].keys(), query
            for label, values in re.findall(r'(\w+)[=!~]+"(.*?)"', matchers):
                assert label in exported[name], query
                assert label == "code" or set(values.split("|")) <= exported[name][label], query

    docs = (CHART.parents[1] / "docs" / "operations.md").read_text()
    ours = set(re.findall(r"# TYPE (gpujob_\w+)", text))
    assert set(re.findall(r"`(gpujob_\w+)`", docs)) == ours


@pytest.mark.cluster
def test_prometheus_accepts_the_alerts_and_the_queries_of_the_dashboard(tmp_path):
    rules = [{"record": f"panel:{n}", "expr": query} for n, (query, _) in enumerate(QUERIES)]
    (tmp_path / "panels").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    (tmp_path / "prometheus.yml").write_text(json.dumps({"rule_files": [str(ALERTS), "panels"]}))
    command = [prometheus(), "--web.listen-address=127.0.0.1:0"]
    log = ""
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as server:
        try:
            while "Server is ready" not in log and (line := server.stderr.readline()):
                log += line
        finally:
            server.kill()
    assert "Server is ready" in log, log


@pytest.mark.cluster
@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool, which conda-forge lacks")
@pytest.mark.parametrize("alert", [None, *(rule["alert"] for rule in RULES)])
def test_each_kind_of_trouble_fires_its_own_alert_and_no_other(alert, tmp_path):
    series = {"gpujob_leader": "1x60"} | (TROUBLE[alert] if alert else {})
    firing = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "1h",
        "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
    }
    case = {
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "interval": "1m",
        "promql_expr_test": [firing],
    }
    (tmp_path / "test").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": [case]}))
    command = ["promtool", "test", "rules", tmp_path / "test"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
