site_name: msgflux
site_description: Async pipelines as modules, with one tape for logs, traces, replay and gradients.

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/forward-and-async.md
      - tutorials/hooks.md
      - tutorials/tape.md
      - tutorials/gradients.md
      - tutorials/service.md
      - tutorials/production.md
      - tutorials/agent.md
      - tutorials/replay.md
      - tutorials/evaluate.md
      - tutorials/feedback.md
      - tutorials/durable.md
      - More on gradients:
          - tutorials/digits.md
          - tutorials/lazy.md
          - tutorials/primitive.md
  - How-to:
      - how-to/from-pytorch.md
      - how-to/from-langchain-or-dspy.md
      - how-to/call-an-api.md
      - how-to/stream-events.md
      - how-to/browse-tapes.md
      - how-to/read-tapes.md
      - how-to/wrap-another-agent.md
      - how-to/learn-from-examples.md
      - how-to/gepa.md
      - how-to/route-tickets.md
      - how-to/pretrained-encoder.md
      - how-to/compile.md
      - how-to/scale.md
  - Reference:
      - Pipelines:
          - reference/modules.md
          - reference/flow.md
          - reference/effects.md
          - reference/runtime.md
          - reference/http.md
          - reference/agents.md
          - reference/models.md
          - reference/providers.md
          - reference/durable.md
          - reference/ray.md
      - Recording and testing:
          - reference/tape.md
          - reference/replay.md
          - reference/observe.md
          - reference/store.md
          - reference/evaluation.md
          - reference/command-line.md
          - reference/testing.md
      - Gradients:
          - reference/tensors.md
          - reference/numpy.md
          - reference/layers.md
          - reference/autodiff.md
      - File formats:
          - reference/tape-files.md
          - reference/checkpoints.md
      - Limits and errors:
          - reference/limits.md
          - reference/errors.md
  - Explanation:
      - explanation/architecture.md
      - explanation/durable.md
      - explanation/concurrency.md
      - performance.md

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Switch to dark mode}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Switch to light mode}

extra_css: [stylesheets/site.css]

markdown_extensions:
  - admonition
  - pymdownx.highlight: {pygments_lang_class: true}
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            docstring_style: google
            filters: ["!^_", "^__call__$"]
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false  # many are private
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
