site_name: cassikit
site_description: Reconstruct hyperspectral cubes from CASSI frames.
use_directory_urls: false

theme:
  name: readthedocs
  highlightjs: false

nav:
  - Home: index.md
  - Getting started: getting-started.md
  - In the lab:
      - your-own-camera.md
      - reflectance.md
      - calibration.md
      - spoilt-frames.md
      - files.md
      - outputs.md
      - pictures.md
      - spectra.md
  - Research:
      - bench.md
      - data.md
      - training.md
      - your-own-method.md
      - mask-design.md
      - checkpoints.md
      - methods.md
      - baselines.md
  - Measurements:
      - results.md
      - speed.md
      - paper.md
  - Extending:
      - plugins.md
      - operators.md
      - interop.md
  - Look-up:
      - reference.md
      - api.md
      - architecture.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_source: false
