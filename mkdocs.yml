site_name: msgflux
site_description: Async pipelines as modules, with one tape for their calls and gradients.

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/forward-and-async.md
      - tutorials/hooks.md
      - tutorials/tape.md
      - tutorials/service.md
      - tutorials/agent.md
      - tutorials/production.md
      - tutorials/gradients.md
      - tutorials/digits.md
      - tutorials/primitive.md
      - tutorials/lazy.md
  - How-to:
      - how-to/call-an-api.md
      - how-to/read-tapes.md
      - how-to/stream-events.md
      - how-to/wrap-another-agent.md
  - Explanation:
      - explanation/concurrency.md
  - Reference:
      - reference/modules.md
      - reference/flow.md
      - reference/http.md
      - reference/runtime.md
      - reference/tape.md
      - reference/tape-files.md
      - reference/observe.md
      - reference/tensors.md
      - reference/numpy.md
      - reference/autodiff.md
      - reference/layers.md
      - reference/checkpoints.md
      - reference/agents.md
      - reference/models.md
      - reference/testing.md
      - reference/command-line.md
      - reference/errors.md

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Switch to dark mode}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Switch to light mode}

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            filters: ["!^_", "^__call__$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
