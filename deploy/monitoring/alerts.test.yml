# promtool test rules deploy/monitoring/alerts.test.yml
#
# In each test the job latchq-a has the trouble. Any other job is a cluster that must stay quiet.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: Every node is down, which is one alert
    interval: 1m
    input_series:
      - {series: 'up{job="latchq-a",instance="n1"}', values: 0x10}
      - {series: 'up{job="latchq-a",instance="n2"}', values: 0x10}
      - {series: 'up{job="latchq-b",instance="n1"}', values: 1x10}
      - {series: 'up{job="node",instance="n1"}', values: 0x10}
    alert_rule_test:
      - {alertname: LatchqClusterDown, eval_time: 0m, exp_alerts: []}
      - alertname: LatchqClusterDown
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: latchq-a, severity: critical}
            exp_annotations:
              summary: No node of latchq-a can be scraped. If they are up, check Prometheus's token and CA.
              command: latchq status
      - {alertname: LatchqNodeDown, eval_time: 10m, exp_alerts: []}

  - name: One node is down, and another only restarts
    interval: 1m
    input_series:
      - {series: 'up{job="latchq-a",instance="n1"}', values: 1x10}
      - {series: 'up{job="latchq-a",instance="n2"}', values: 0x10}
      - {series: 'up{job="latchq-a",instance="n3"}', values: 1 1 0 0 0 0 1x4}
      - {series: 'up{job="node",instance="n1"}', values: 1x10}
      - {series: 'up{job="node",instance="n2"}', values: 0x10}
    alert_rule_test:
      - {alertname: LatchqNodeDown, eval_time: 4m, exp_alerts: []}
      - alertname: LatchqNodeDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: latchq-a, instance: n2, severity: warning}
            exp_annotations:
              summary: n2 of latchq-a cannot be scraped.
              command: latchq status
      - {alertname: LatchqClusterDown, eval_time: 5m, exp_alerts: []}

  - name: No leader, which hides the lesser alerts
    interval: 1m
    input_series:
      - {series: 'latchq_raft_has_leader{job="latchq-a",instance="n1"}', values: 0x20}
      - {series: 'latchq_raft_has_leader{job="latchq-a",instance="n2"}', values: 0x20}
      - {series: 'latchq_node_ready{job="latchq-a",instance="n1"}', values: 0x20}
      - {series: 'latchq_raft_voters{job="latchq-a",instance="n1"}', values: 3x20}
      - {series: 'latchq_raft_has_leader{job="latchq-b",instance="n1"}', values: 0x20}
      - {series: 'latchq_raft_has_leader{job="latchq-b",instance="n2"}', values: 1x20}
    alert_rule_test:
      - {alertname: LatchqNoLeader, eval_time: 0m, exp_alerts: []}
      - alertname: LatchqNoLeader
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: latchq-a, severity: critical}
            exp_annotations:
              summary: latchq-a has no leader, so nothing is published or handled.
              command: latchq status
      - {alertname: LatchqNodeNotReady, eval_time: 20m, exp_alerts: []}
      - {alertname: LatchqNoSpareNode, eval_time: 20m, exp_alerts: []}

  - name: Two nodes of three are ready, beside three of three, four of five and one of one
    interval: 1m
    input_series:
      - {series: 'latchq_raft_voters{job="latchq-a",instance="n1"}', values: 3x20}
      - {series: 'latchq_raft_has_leader{job="latchq-a",instance="n1"}', values: 1x20}
      - {series: 'latchq_node_ready{job="latchq-a",instance="n1"}', values: 1x20}
      - {series: 'latchq_node_ready{job="latchq-a",instance="n2"}', values: 1x20}
      - {series: 'latchq_node_ready{job="latchq-a",instance="n3"}', values: 0x20}
      - {series: 'latchq_raft_voters{job="latchq-a",instance="n2"}', values: 3x20}
      - {series: 'latchq_raft_voters{job="latchq-b",instance="n1"}', values: 3x20}
      - {series: 'latchq_raft_has_leader{job="latchq-b",instance="n1"}', values: 1x20}
      - {series: 'latchq_node_ready{job="latchq-b",instance="n1"}', values: 1x20}
      - {series: 'latchq_node_ready{job="latchq-b",instance="n2"}', values: 1x20}
      - {series: 'latchq_node_ready{job="latchq-b",instance="n3"}', values: 1x20}
      - {series: 'latchq_raft_voters{job="latchq-c",instance="n1"}', values: 5x20}
      - {series: 'latchq_raft_has_leader{job="latchq-c",instance="n1"}', values: 1x20}
      - {series: 'latchq_node_ready{job="latchq-c",instance="n1"}', values: 1x20}
      - {series: 'latchq_node_ready{job="latchq-c",instance="n2"}', values: 1x20}
      - {series: 'latchq_node_ready{job="latchq-c",instance="n3"}', values: 1x20}
      - {series: 'latchq_node_ready{job="latchq-c",instance="n4"}', values: 1x20}
      - {series: 'latchq_raft_voters{job="latchq-d",instance="n1"}', values: 1x20}
      - {series: 'latchq_raft_has_leader{job="latchq-d",instance="n1"}', values: 1x20}
      - {series: 'latchq_node_ready{job="latchq-d",instance="n1"}', values: 1x20}
    alert_rule_test:
      - {alertname: LatchqNoSpareNode, eval_time: 14m, exp_alerts: []}
      - alertname: LatchqNoSpareNode
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: latchq-a, severity: critical}
            exp_annotations:
              summary: latchq-a has 2 ready nodes, and stops if it loses another.
              command: latchq status
      - {alertname: LatchqNodeNotReady, eval_time: 9m, exp_alerts: []}
      - alertname: LatchqNodeNotReady
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: latchq-a, instance: n3, severity: warning}
            exp_annotations:
              summary: n3 of latchq-a runs, but is cut off or has not caught up.
              command: latchq status

  - name: Publishes are refused
    interval: 1m
    input_series:
      - {series: 'latchq_publishes_blocked{job="latchq-a",instance="n1"}', values: 0 1x5}
      - {series: 'latchq_publishes_blocked{job="latchq-a",instance="n2"}', values: 0 1x5}
      - {series: 'latchq_publishes_blocked{job="latchq-b",instance="n1"}', values: 0x5}
    alert_rule_test:
      - {alertname: LatchqPublishesRefused, eval_time: 1m, exp_alerts: []}
      - alertname: LatchqPublishesRefused
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: latchq-a, severity: critical}
            exp_annotations:
              summary: latchq-a refuses publishes, because a disk is down to its reserve.
              command: latchq status

  - name: Elections go on, beside a rolling restart
    interval: 1m
    input_series:
      - {series: 'latchq_raft_term{job="latchq-a",instance="n1"}', values: 1+1x10}
      - {series: 'latchq_raft_term{job="latchq-a",instance="n2"}', values: 1+1x10}
      - {series: 'latchq_raft_term{job="latchq-b",instance="n1"}', values: 1+1x5 6x5}
      - {series: 'latchq_raft_term{job="latchq-b",instance="n2"}', values: 1+1x5 6x5}
    alert_rule_test:
      - {alertname: LatchqLeaderUnstable, eval_time: 5m, exp_alerts: []}
      - alertname: LatchqLeaderUnstable
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: latchq-a, severity: warning}
            exp_annotations:
              summary: latchq-a has had at least 10 elections in 15 minutes.
              command: latchq doctor

  - name: A follower lags, across a change of leader
    interval: 1m
    input_series:
      - {series: 'latchq_raft_follower_lag_entries{job="latchq-a",instance="n1",follower="n3"}', values: 20000x4 stale}
      - {series: 'latchq_raft_follower_lag_entries{job="latchq-a",instance="n2",follower="n3"}', values: _x5 20000x5}
      - {series: 'latchq_raft_follower_lag_entries{job="latchq-b",instance="n1",follower="n3"}', values: 200x10}
    alert_rule_test:
      - {alertname: LatchqFollowerLags, eval_time: 9m, exp_alerts: []}
      - alertname: LatchqFollowerLags
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: latchq-a, follower: n3, severity: warning}
            exp_annotations:
              summary: Node n3 of latchq-a is 20k log entries behind.
              command: latchq status

  - name: One disk is near its reserve, one fills fast, and one slowly
    interval: 1m
    input_series:
      - {series: 'latchq_disk_free_bytes{job="latchq-a",instance="n1"}', values: 1536x20}
      - {series: 'latchq_disk_reserve_bytes{job="latchq-a",instance="n1"}', values: 1024x20}
      - {series: 'latchq_disk_free_bytes{job="latchq-a",instance="n2"}', values: 122880-1024x20}
      - {series: 'latchq_disk_reserve_bytes{job="latchq-a",instance="n2"}', values: 1024x20}
      - {series: 'latchq_disk_free_bytes{job="latchq-b",instance="n1"}', values: 122880-100x20}
      - {series: 'latchq_disk_reserve_bytes{job="latchq-b",instance="n1"}', values: 1024x20}
    alert_rule_test:
      - {alertname: LatchqDiskFilling, eval_time: 14m, exp_alerts: []}
      - alertname: LatchqDiskFilling
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: latchq-a, instance: n1, severity: warning}
            exp_annotations:
              summary: n1 of latchq-a has 1.5kiB free, and nears its reserve.
              command: latchq queue list
          - exp_labels: {job: latchq-a, instance: n2, severity: warning}
            exp_annotations:
              summary: n2 of latchq-a has 100kiB free, and nears its reserve.
              command: latchq queue list

  - name: A disk is slow
    interval: 1m
    input_series:
      - {series: 'latchq_fsync_duration_seconds_bucket{job="latchq-a",instance="n1",le="0.05"}', values: 0+90x20}
      - {series: 'latchq_fsync_duration_seconds_bucket{job="latchq-a",instance="n1",le="0.5"}', values: 0+100x20}
      - {series: 'latchq_fsync_duration_seconds_bucket{job="latchq-a",instance="n1",le="+Inf"}', values: 0+100x20}
      - {series: 'latchq_fsync_duration_seconds_bucket{job="latchq-a",instance="n2",le="0.05"}', values: 0+999x20}
      - {series: 'latchq_fsync_duration_seconds_bucket{job="latchq-a",instance="n2",le="0.5"}', values: 0+1000x20}
      - {series: 'latchq_fsync_duration_seconds_bucket{job="latchq-a",instance="n2",le="+Inf"}', values: 0+1000x20}
    alert_rule_test:
      - {alertname: LatchqDiskSlow, eval_time: 14m, exp_alerts: []}
      - alertname: LatchqDiskSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: latchq-a, instance: n1, severity: warning}
            exp_annotations:
              summary: One fsync in a hundred takes over 100 ms on n1 of latchq-a.
              command: latchq doctor

  - name: A certificate has 31 days
    interval: 1m
    input_series:
      - {series: 'latchq_certificate_expiry_timestamp_seconds{job="latchq-b",instance="n1"}', values: 2678400x1}
    alert_rule_test:
      - {alertname: LatchqCertificateExpiresSoon, eval_time: 1m, exp_alerts: []}
      - {alertname: LatchqCertificateExpires, eval_time: 1m, exp_alerts: []}

  - name: Certificates have 10 days, 5 minutes and a year, and a fourth is renewed
    interval: 1m
    input_series:
      - {series: 'latchq_certificate_expiry_timestamp_seconds{job="latchq-a",instance="n1"}', values: 864000x20}
      - {series: 'latchq_certificate_expiry_timestamp_seconds{job="latchq-a",instance="n2"}', values: 300x5 stale}
      - {series: 'latchq_certificate_expiry_timestamp_seconds{job="latchq-b",instance="n1"}', values: 31536000x20}
      - {series: 'latchq_certificate_expiry_timestamp_seconds{job="latchq-b",instance="n2"}', values: 300x2 31536000x17}
    alert_rule_test:
      - alertname: LatchqCertificateExpiresSoon
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: latchq-a, instance: n1, severity: warning}
            exp_annotations:
              summary: The certificate of n1 of latchq-a expires within 30 days.
              command: latchq doctor
      - alertname: LatchqCertificateExpires
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: latchq-a, instance: n2, severity: critical}
            exp_annotations:
              summary: The certificate of n2 of latchq-a expires within 7 days, or has expired.
              command: latchq doctor

  - name: A queue has no worker, beside one that is empty, one that is held, and one with plain gRPC consumers
    interval: 1m
    input_series:
      - {series: 'latchq_queue_messages{job="latchq-a",instance="n1",queue="orders",state="ready"}', values: 5x20}
      - {series: 'latchq_queue_blocked{job="latchq-a",instance="n1",queue="orders",by="no_worker"}', values: 1x20}
      - {series: 'latchq_queue_done_total{job="latchq-a",instance="n1",queue="orders"}', values: 7x20}
      - {series: 'latchq_queue_messages{job="latchq-a",instance="n2",queue="orders",state="ready"}', values: 5x20}
      - {series: 'latchq_queue_blocked{job="latchq-a",instance="n2",queue="orders",by="no_worker"}', values: 1x20}
      - {series: 'latchq_queue_done_total{job="latchq-a",instance="n2",queue="orders"}', values: 7x20}
      - {series: 'latchq_queue_oldest_age_seconds{job="latchq-a",instance="n1",queue="orders"}', values: 3600x20}
      - {series: 'latchq_queue_messages{job="latchq-a",instance="n1",queue="empty",state="ready"}', values: 0x20}
      - {series: 'latchq_queue_blocked{job="latchq-a",instance="n1",queue="empty",by="no_worker"}', values: 1x20}
      - {series: 'latchq_queue_done_total{job="latchq-a",instance="n1",queue="empty"}', values: 7x20}
      - {series: 'latchq_queue_messages{job="latchq-b",instance="n1",queue="orders",state="ready"}', values: 5x20}
      - {series: 'latchq_queue_blocked{job="latchq-b",instance="n1",queue="orders",by="no_worker"}', values: 1x20}
      - {series: 'latchq_queue_done_total{job="latchq-b",instance="n1",queue="orders"}', values: 7x20}
      - {series: 'latchq_queue_blocked{job="latchq-b",instance="n1",queue="orders",by="hold"}', values: 1x20}
      - {series: 'latchq_queue_messages{job="latchq-c",instance="n1",queue="orders",state="ready"}', values: 5x20}
      - {series: 'latchq_queue_blocked{job="latchq-c",instance="n1",queue="orders",by="no_worker"}', values: 1x20}
      - {series: 'latchq_queue_done_total{job="latchq-c",instance="n1",queue="orders"}', values: 0+1x20}
    alert_rule_test:
      - {alertname: LatchqQueueHasNoWorker, eval_time: 9m, exp_alerts: []}
      - alertname: LatchqQueueHasNoWorker
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: latchq-a, queue: orders, severity: critical}
            exp_annotations:
              summary: Queue orders of latchq-a has 5 ready, and no worker.
              command: latchq queue show orders
      - {alertname: LatchqQueueBehind, eval_time: 20m, exp_alerts: []}

  - name: A queue is behind, beside one whose hold is seen now and then
    interval: 1m
    input_series:
      - {series: 'latchq_queue_oldest_age_seconds{job="latchq-a",instance="n1",queue="orders"}', values: 600+60x20}
      - {series: 'latchq_queue_oldest_age_seconds{job="latchq-a",instance="n2",queue="orders"}', values: 600+60x20}
      - {series: 'latchq_queue_blocked{job="latchq-a",instance="n1",queue="orders",by="pool_full"}', values: 1x20}
      - {series: 'latchq_queue_oldest_age_seconds{job="latchq-a",instance="n1",queue="mail"}', values: 30x20}
      - {series: 'latchq_queue_oldest_age_seconds{job="latchq-b",instance="n1",queue="orders"}', values: 600+60x20}
      - {series: 'latchq_queue_blocked{job="latchq-b",instance="n1",queue="orders",by="hold"}', values: _x4 1 stale _x3 1 stale _x3 1 stale}
    alert_rule_test:
      - {alertname: LatchqQueueBehind, eval_time: 15m, exp_alerts: []}
      - alertname: LatchqQueueBehind
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: latchq-a, queue: orders, severity: warning}
            exp_annotations:
              summary: A message has waited 26m 0s in queue orders of latchq-a.
              command: latchq doctor

  - name: Dead letters grow, beside old ones and a few that every node reports
    interval: 1m
    input_series:
      - {series: 'latchq_queue_messages{job="latchq-a",instance="n1",queue="orders",state="dead"}', values: 100+2x5 110x40}
      - {series: 'latchq_queue_messages{job="latchq-a",instance="n2",queue="orders",state="dead"}', values: 100+2x5 110x40}
      - {series: 'latchq_queue_messages{job="latchq-a",instance="n1",queue="mail",state="dead"}', values: 5000x45}
      - {series: 'latchq_queue_messages{job="latchq-b",instance="n1",queue="orders",state="dead"}', values: 0+1x5 5x40}
      - {series: 'latchq_queue_messages{job="latchq-b",instance="n2",queue="orders",state="dead"}', values: 0+1x5 5x40}
    alert_rule_test:
      - {alertname: LatchqDeadLettersGrow, eval_time: 4m, exp_alerts: []}
      - alertname: LatchqDeadLettersGrow
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: latchq-a, queue: orders, severity: warning}
            exp_annotations:
              summary: Queue orders of latchq-a has 10 new dead letters in 30 minutes.
              command: latchq dead summary orders
      - {alertname: LatchqDeadLettersGrow, eval_time: 40m, exp_alerts: []}

  - name: Latches are left closed
    interval: 1m
    input_series:
      - {series: 'latchq_latch_closed_seconds{job="latchq-a",instance="n1",kind="queue",latch="orders"}', values: 3540+60x2}
      - {series: 'latchq_latch_closed_seconds{job="latchq-a",instance="n2",kind="queue",latch="orders"}', values: 3540+60x2}
      - {series: 'latchq_latch_closed_seconds{job="latchq-a",instance="n1",kind="latch",latch="app-ready"}', values: 3540+60x2}
      - {series: 'latchq_latch_closed_seconds{job="latchq-a",instance="n1",kind="cluster",latch=""}', values: 3540+60x2}
      - {series: 'latchq_latch_closed_seconds{job="latchq-b",instance="n1",kind="latch",latch="app-ready"}', values: 0x2}
    alert_rule_test:
      - {alertname: LatchqLatchLeftClosed, eval_time: 1m, exp_alerts: []}
      - alertname: LatchqLatchLeftClosed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: latchq-a, kind: queue, latch: orders, severity: warning}
            exp_annotations:
              summary: latchq-a has had a hold on queue orders for 1h 1m 0s.
              command: latchq latch show --queue orders
          - exp_labels: {job: latchq-a, kind: latch, latch: app-ready, severity: warning}
            exp_annotations:
              summary: latchq-a has had a hold on latch app-ready for 1h 1m 0s.
              command: latchq latch show app-ready
          - exp_labels: {job: latchq-a, kind: cluster, severity: warning}
            exp_annotations:
              summary: latchq-a has had a hold on cluster for 1h 1m 0s.
              command: latchq latch show --cluster
