# Prometheus alert rules. They expect the scrape job to be named gclane.
groups:
  - name: gclane
    rules:
      - alert: GclaneDown
        expr: up{job="gclane"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer, or its token is no longer valid."

      - alert: GclaneJobsOverlapped
        expr: increase(gclane_overlaps_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "A job on {{ $labels.instance }} ran beside another gc. The log names it; check that every gclane has the same lock."

      - alert: GclaneRepositoriesDamaged
        expr: gclane_repositories_damaged > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} repositories are damaged. gclane doctor names them; keep your older backups."

      - alert: GclaneCheckUnfinished
        expr: >
          increase(gclane_runs_total{kind="check", outcome="failed"}[1h]) > 0
          unless ignoring (kind, outcome) gclane_repositories_damaged > 0
        labels: {severity: warning}
        annotations:
          summary: "A check on {{ $labels.instance }} could not finish. See gclane history --failed."

      - alert: GclaneDiskNearlyFull
        expr: gclane_free_bytes < 0.1 * gclane_size_bytes
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The repositories of {{ $labels.instance }} have little room to grow. See gclane repos."

      # A failed gc is tried again after 5, 10 and 20 minutes, so a passing cause is gone within the hour.
      - alert: GclaneRepositoriesFailing
        expr: gclane_repositories_failing > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} repositories keep failing. See gclane repos --sort urgency."

      - alert: GclanePurgeFailed
        expr: increase(gclane_runs_total{kind="purge", outcome="failed"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A purge failed on {{ $labels.instance }}. gclane history says what is left."

      # Raise this if one full repack of your largest repository takes longer.
      - alert: GclaneLineStuck
        expr: gclane_oldest_queued_seconds > 2 * 3600 and gclane_paused == 0
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.kind }} job has waited {{ $value | humanizeDuration }}. See gclane status."

      - alert: GclaneLeftPaused
        expr: gclane_paused == 1
        for: 12h
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.kind }} queue of {{ $labels.instance }} is still paused."

      # A quiet box rightly runs no gc, so this fires only while there is work.
      - alert: GclaneWorkNotDone
        expr: >
          gclane_repositories_needing_work > 0
          and ignoring (kind) time() - gclane_last_success_timestamp_seconds{kind="gc"} > 86400
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} repositories need work, and no gc has succeeded for a day."

      - alert: GclaneRefsUnrecorded
        expr: gclane_repositories_unrecorded > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The refs of {{ $value }} repositories cannot be recorded. gclane status says why."

      - alert: GclaneRefsLost
        expr: gclane_repositories_refs_lost > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} repositories lost most of their refs at once. See gclane lost."

      - alert: GclaneBackup
        expr: gclane_backup_needs_attention == 1
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: "The backup of {{ $labels.instance }} needs attention. gclane status says why."

      - alert: GclaneRepositoryDeleted
        expr: gclane_repository_deleted == 1
        labels: {severity: info}
        annotations:
          summary: "A repository has left the root, and the backup has it. See gclane lost."

      - alert: GclaneAutoGcOn
        expr: gclane_auto_gc_on == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Pushes to {{ $labels.instance }} can start Git's own gc. Run gclane doctor --fix."

      - alert: GclaneForeignGc
        expr: increase(gclane_foreign_gcs_total[1h]) > 0
        labels: {severity: info}
        annotations:
          summary: "A gc that gclane did not start ran on {{ $labels.instance }}. See gclane status."
