site_name: factoralg
strict: true
exclude_docs: public.py
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Start: index.md
  - tutorial.md
  - Manual:
      - models.md
      - rules.md
      - questions.md
      - networks.md
      - rewrites.md
      - methods.md
      - truncation.md
      - errors.md
      - bounds.md
      - states.md
      - pictures.md
      - fitting.md
      - files.md
      - command.md
      - speed.md
      - thesis.md
  - changelog.md
  - api.md
  - architecture.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_toc_entry: false
            show_source: false
            extensions: [docs/public.py]
            show_bases: false
            show_signature_annotations: true
            merge_init_into_class: true
            show_if_no_docstring: true
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            filters: ["!^_", "!^(of|estimated|summary|flat|of_some|joined|after|in_stages|at|marginals_or_nan)$"]
