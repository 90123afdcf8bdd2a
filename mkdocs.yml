site_name: gpujob
site_description: GPU and distributed training jobs on Kubernetes, or on a laptop
site_dir: build/site
use_directory_urls: false  # So that the site also opens from a folder.
strict: true
theme: {name: readthedocs, highlightjs: false}
hooks: [scripts/site_hooks.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Guides:
      - getting-started.md
      - daily-loop.md
      - outputs.md
      - editing.md
      - dev-box.md
      - sweeps.md
      - functions.md
      - progress.md
      - dashboard.md
      - troubleshooting.md
      - debugging.md
      - remote.md
      - history.md
      - environments.md
      - recovery.md
      - node-loss.md
      - spares.md
      - nightly.md
      - reinforcement.md
      - clusters.md
      - claims.md
      - fabric.md
      - slurm.md
      - migrating.md
      - operations.md
  - Reference:
      - glossary.md
      - cli.md
      - run.md
      - sdk.md
      - lifecycle.md
      - restarts.md
      - heartbeats.md
      - storage.md
      - records.md
      - diagnostics.md
      - interactive.md
      - plugins.md
      - scheduling.md
      - devices.md
      - local.md
      - files.md
      - fields.md
      - reasons.md
      - api.md
      - reliability.md
      - performance.md
      - changelog.md
  - Contributing:
      - developers.md
      - architecture.md
      - testing.md
      - extending.md
      - runtime.md
      - workloadbuilder.md
