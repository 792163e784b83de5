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
    - depguard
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
  settings:
    # Imports point one way: cli, controllers, csi-bridge, cloudprovider, site, infracluster, rules, record.
    depguard:
      rules:
        commands:
          files: ["**/internal/cli/**", "!**/internal/cli/manager*.go"]
          deny:
            - &controllers {pkg: github.com/capi-berth/berth/controllers, desc: only the manager runs controllers}
        controllers:
          files: ["**/controllers/**"]
          deny:
            - &cli {pkg: github.com/capi-berth/berth/internal/cli, desc: commands are the top layer}
        reconcilers:
          files: ["**/controllers/**", "!$test"]
          list-mode: lax
          allow: [github.com/capi-berth/berth/controllers$, github.com/capi-berth/berth/controllers/internal]
          deny:
            - {pkg: github.com/capi-berth/berth/controllers, desc: no reconciler imports another}
        csi-bridge:
          files: ["**/csi-bridge/**"]
          deny: [*cli, *controllers]
        cloudprovider:
          files: ["**/cloudprovider/**"]
          deny: [*cli, *controllers, &csi {pkg: github.com/capi-berth/berth/csi-bridge, desc: it is a layer above}]
        site:
          files: ["**/internal/site/**"]
          deny: [*cli, *controllers, *csi, &cloudprovider {pkg: github.com/capi-berth/berth/cloudprovider, desc: it is a layer above}]
        infracluster:
          files: ["**/internal/infracluster/**"]
          deny: [*cli, *controllers, *csi, *cloudprovider, &site {pkg: github.com/capi-berth/berth/internal/site, desc: it is a layer above}]
        rules:
          files: ["**/internal/rules/**"]
          deny:
            - *cli
            - *controllers
            - *csi
            - *cloudprovider
            - *site
            - &infracluster {pkg: github.com/capi-berth/berth/internal/infracluster, desc: it is a layer above}
            - {pkg: sigs.k8s.io/controller-runtime, desc: rules use no client}
            - {pkg: k8s.io/client-go, desc: rules use no client}
        leaves:
          files: ["**/internal/{record,problem,apply,keyed,logged,quantity,safely,scheme,version}/**", "**/api/v1alpha1/**"]
          deny: [*cli, *controllers, *csi, *cloudprovider, *site, *infracluster, {pkg: github.com/capi-berth/berth/internal/rules, desc: it is a layer above}]
    forbidigo:
      forbid:
        - pattern: ^(time\.(Now|Since|Until)|metav1\.Now(Micro)?)$
          msg: a reconciler asks its clock
        - pattern: PartialObjectMetadata|OnlyMetadata|WatchesMetadata
          msg: a cached read or a watch of metadata alone leaks a goroutine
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
        text: asks its clock
        path-except: ^controllers/
      - linters: [forbidigo]
        text: asks its clock
        path: _test\.go$|/controllertest/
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
