version: "2"
run:
  timeout: 20m
  # Checkouts share no cache, so they need not share a lock.
  allow-parallel-runners: true
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - forbidigo
    - ginkgolinter
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  disable:
    # make verify runs go vet itself.
    - govet
  settings:
    forbidigo:
      forbid:
        - pattern: PartialObjectMetadata|OnlyMetadata|WatchesMetadata
          msg: a cached read or a watch of metadata alone leaks a goroutine; see tenants.listing
        - pattern: ^retry\.(RetryOnConflict|OnError)$
          msg: it returns nil if the function ends with a context's error; see untilNoConflict
    nolintlint:
      require-explanation: true
      require-specific: true
    staticcheck:
      dot-import-whitelist:
        - github.com/onsi/ginkgo/v2
        - github.com/onsi/gomega
  exclusions:
    presets: [std-error-handling]
    rules:
      - linters: [forbidigo]
        text: metadata alone
        path-except: ^controllers/
      - linters: [forbidigo]
        text: untilNoConflict
        path: ^test/
      - linters: [revive]
        text: dot-imports
        source: github.com/onsi/
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/capi-berth/berth]
