site_name: qdp
site_dir: build/site
theme: readthedocs
hooks: [scripts/readme_as_index.py]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            merge_init_into_class: true
            separate_signature: true

nav:
  - index.md
  - Guides:
      - torch.md
      - jax.md
      - qiskit.md
      - noise.md
      - wide.md
      - hardware.md
      - files.md
      - encoder.md
      - profiling.md
      - tuning.md
      - gpu.md
      - distributed.md
      - examples.md
  - Reference:
      - api.md
      - cli.md
      - devices.md
      - gradients.md
      - tracing.md
      - benchmarks.md
      - running-benchmarks.md
  - Contributing:
      - architecture.md
      - contributing/engine.md
      - contributing/wide.md
      - contributing/glossary.md
      - contributing/adding-a-gate.md
      - contributing/front-ends.md
      - contributing/tests.md
      - contributing/cuda.md
      - contributing/private-apis.md
