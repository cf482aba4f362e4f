# Alert rules for Prometheus. Start each node with `rota up --metrics 0.0.0.0:9682`, and scrape them
# all in a job named rota. Each node reports the whole cluster, so the rules join their answers.
groups:
  - name: rota
    rules:
      - alert: RotaHasNoQuorum
        expr: absent(rota_quorum == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Nothing can be submitted or started. `rota status` names the boxes to bring back.
      - alert: RotaCannotLoseAnotherVoter
        expr: max(rota_spare_voters) == 0 and count(max by (node) (rota_node_up)) >= 3
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: One more failure would stop the queue.
      - alert: RotaNodeDown
        expr: max by (node) (rota_node_up) == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node }} does not answer."
      - alert: RotaNodeUnfit
        expr: max by (node, state) (rota_node_state{state=~"unfit|suspect"}) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node }} is {{ $labels.state }}. `rota status` says why."
      - alert: RotaClockIsOff
        expr: min by (node) (abs(rota_node_clock_offset_seconds)) > 60
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The clock of {{ $labels.node }} is off by more than a minute."
      - alert: RotaGivesOutNoSeats
        expr: min by (license) (rota_license_trouble) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "No {{ $labels.license }} seat is given out. `rota licenses` says why."
      - alert: RotaMostTasksFail
        expr: |
          max(increase(rota_tasks_ended_total{state="failed"}[1h]))
            > 20 + max(increase(rota_tasks_ended_total{state="completed"}[1h]))
        labels: { severity: info }
        annotations:
          summary: More tasks have failed than completed in the last hour.
