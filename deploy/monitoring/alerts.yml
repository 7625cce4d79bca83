# Each cluster is a job whose name starts with "latchq". Every ready node reports the cluster's queues, latches and
# pools, so those series are taken with max by job, and never summed. Page on "critical"; "warning" can wait for the day.
groups:
  - name: latchq-cluster
    rules:
      - alert: LatchqClusterDown
        expr: max by (job) (up{job=~"latchq.*"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No node of {{ $labels.job }} can be scraped. If they are up, check Prometheus's token and CA."
          command: latchq status

      - alert: LatchqNoLeader
        expr: max by (job) (latchq_raft_has_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has no leader, so nothing is published or handled."
          command: latchq status

      # Long enough for a reboot. A cluster of one or two never had a node to spare.
      - alert: LatchqNoSpareNode
        expr: |
          sum by (job) (latchq_node_ready) <= floor(max by (job) (latchq_raft_voters > 2) / 2) + 1
          and on (job) latchq_raft_has_leader == 1
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has {{ $value }} ready nodes, and stops if it loses another."
          command: latchq status

      - alert: LatchqPublishesRefused
        expr: max by (job) (latchq_publishes_blocked) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} refuses publishes, because a disk is down to its reserve."
          command: latchq status

      # A rolling restart of five nodes hands over at most five times.
      - alert: LatchqLeaderUnstable
        expr: max by (job) (changes(latchq_raft_term[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has had at least {{ $value }} elections in 15 minutes."
          command: latchq doctor

      - alert: LatchqFollowerLags
        expr: max by (job, follower) (latchq_raft_follower_lag_entries) > 10000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.follower }} of {{ $labels.job }} is {{ $value | humanize }} log entries behind."
          command: latchq status

  - name: latchq-nodes
    rules:
      - alert: LatchqNodeDown
        expr: up{job=~"latchq.*"} == 0 and on (job) up == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.job }} cannot be scraped."
          command: latchq status

      - alert: LatchqNodeNotReady
        expr: latchq_node_ready == 0 and on (job) latchq_raft_has_leader == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.job }} runs, but is cut off or has not caught up."
          command: latchq status

      - alert: LatchqDiskFilling
        expr: |
          latchq_disk_free_bytes < 2 * latchq_disk_reserve_bytes
          or (latchq_disk_free_bytes and predict_linear(latchq_disk_free_bytes[1h], 4 * 3600) < latchq_disk_reserve_bytes)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.job }} has {{ $value | humanize1024 }}B free, and nears its reserve."
          command: latchq queue list

      # A third of the default election timeout.
      - alert: LatchqDiskSlow
        expr: histogram_quantile(0.99, rate(latchq_fsync_duration_seconds_bucket[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One fsync in a hundred takes over 100 ms on {{ $labels.instance }} of {{ $labels.job }}."
          command: latchq doctor

      - alert: LatchqCertificateExpiresSoon
        expr: latchq_certificate_expiry_timestamp_seconds - time() < 30 * 86400 >= 7 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} of {{ $labels.job }} expires within 30 days."
          command: latchq doctor

      # An expired certificate fails the scrape, so this looks back for the last value.
      - alert: LatchqCertificateExpires
        expr: last_over_time(latchq_certificate_expiry_timestamp_seconds[6h]) - time() < 7 * 86400
        labels: {severity: critical}
        annotations:
          summary: "The certificate of {{ $labels.instance }} of {{ $labels.job }} expires within 7 days, or has expired."
          command: latchq doctor

  # A plain gRPC consumer is absent between its calls, and so is the hold of a latch that only it declares. These rules
  # look back five minutes for signs of either.
  - name: latchq-queues
    rules:
      - alert: LatchqQueueHasNoWorker
        expr: |
          max by (job, queue) (latchq_queue_messages{state="ready"}) > 0
          and on (job, queue) latchq_queue_blocked{by="no_worker"}
          unless on (job, queue) changes(latchq_queue_done_total[5m]) > 0
          unless on (job, queue) last_over_time(latchq_queue_blocked{by="hold"}[5m])
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Queue {{ $labels.queue }} of {{ $labels.job }} has {{ $value | humanize }} ready, and no worker."
          command: latchq queue show {{ $labels.queue }}

      - alert: LatchqQueueBehind
        expr: |
          max by (job, queue) (latchq_queue_oldest_age_seconds) > 15 * 60
          unless on (job, queue) last_over_time(latchq_queue_blocked{by="hold"}[5m])
          unless on (job, queue) ALERTS{alertname="LatchqQueueHasNoWorker", alertstate="firing"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A message has waited {{ $value | humanizeDuration }} in queue {{ $labels.queue }} of {{ $labels.job }}."
          command: latchq doctor

      - alert: LatchqDeadLettersGrow
        expr: |
          max by (job, queue) (
            latchq_queue_messages{state="dead"} - min_over_time(latchq_queue_messages{state="dead"}[30m])
          ) >= 10
        labels: {severity: warning}
        annotations:
          summary: "Queue {{ $labels.queue }} of {{ $labels.job }} has {{ $value | humanize }} new dead letters in 30 minutes."
          command: latchq dead summary {{ $labels.queue }}

      - alert: LatchqLatchLeftClosed
        expr: max by (job, kind, latch) (latchq_latch_closed_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.job }} has had a hold on {{ $labels.kind }} {{ with $labels.latch }}{{ . }} {{ end -}}
            for {{ $value | humanizeDuration }}.
          command: >-
            latchq latch show{{ if ne $labels.kind "latch" }} --{{ $labels.kind }}{{ end }}
            {{- with $labels.latch }} {{ . }}{{ end }}
