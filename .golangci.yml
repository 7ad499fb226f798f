version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - forbidigo
    - misspell
    - nolintlint
    - wastedassign
  settings:
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^rand\.[A-Z]\w*$
          pkg: ^math/rand
          msg: processes forked from one parent draw the same numbers; use crypto/rand
  exclusions:
    rules:
      # Tests want numbers that repeat, and seed their own generators.
      - path: (_test\.go|^tests/|^benchmarks/|/devicetest/)
        linters: [forbidigo]
formatters:
  enable:
    - gofmt
