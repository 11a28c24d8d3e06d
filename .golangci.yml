version: "2"

run:
  allow-parallel-runners: true

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - copyloopvar
    - depguard
    - errorlint
    - forbidigo
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
  settings:
    depguard:
      # Imports point one way, as docs/architecture.md shows. Each rule lists what of ours a folder may import.
      rules:
        bottom:
          list-mode: lax
          files: ["**/golib/sys/**", "**/golib/wire/**", "**/golib/fault/**", "**/golib/log/**", "!$test"]
          deny: &ours [{ pkg: deltabox/, desc: "imports point one way: see docs/architecture.md" }]
          allow: [deltabox/golib/sys, deltabox/golib/wire, deltabox/golib/fault, deltabox/golib/log]
        api:
          list-mode: lax
          files: ["**/golib/api/**", "!$test"]
          deny: *ours
          allow: [deltabox/golib/api, deltabox/golib/fault]
        driver:
          list-mode: lax
          files: ["**/golib/driver/**", "!$test"]
          deny: *ours
          allow: [deltabox/golib/api]
        proxy:
          list-mode: lax
          files: ["**/golib/proxy/**", "!$test"]
          deny: *ours
          allow:
            - deltabox/golib/proxy
            - deltabox/golib/api
            - deltabox/golib/driver
            - deltabox/golib/sys
            - deltabox/golib/wire
            - deltabox/golib/fault
            - deltabox/golib/log
        blocks:
          list-mode: lax
          files: ["**/golib/vault/blocks/**", "**/golib/vault/codec/**", "!$test"]
          deny: *ours
          allow:
            - deltabox/golib/vault/codec
            - deltabox/golib/api
            - deltabox/golib/driver
            - deltabox/golib/sys
            - deltabox/golib/wire
            - deltabox/golib/fault
            - deltabox/golib/log
        oci:
          list-mode: lax
          files: ["**/golib/oci/**", "!$test"]
          deny: *ours
          allow:
            - deltabox/golib/oci
            - deltabox/golib/vault/blocks
            - deltabox/golib/api
            - deltabox/golib/driver
            - deltabox/golib/sys
            - deltabox/golib/wire
            - deltabox/golib/fault
            - deltabox/golib/log
        files:
          list-mode: lax
          files: ["**/golib/files/**", "!$test"]
          deny: *ours
          allow:
            - deltabox/golib/files
            - deltabox/golib/oci
            - deltabox/golib/vault/blocks
            - deltabox/golib/api
            - deltabox/golib/driver
            - deltabox/golib/sys
            - deltabox/golib/wire
            - deltabox/golib/fault
            - deltabox/golib/log
        build:
          list-mode: lax
          files: ["**/golib/build/**", "!$test"]
          deny: *ours
          allow:
            - deltabox/golib/build
            - deltabox/golib/files/layer
            - deltabox/golib/files/layout
            - deltabox/golib/oci
            - deltabox/golib/sys
            - deltabox/golib/fault
        buildkit:
          files: [$all, "!**/golib/build/**", "!**/cmd/deltabox-image/**"]
          deny:
            - { pkg: deltabox/golib/build, desc: "only deltabox-image builds, so that the library and the helper stay small" }
            - { pkg: github.com/moby/buildkit, desc: "only deltabox-image builds, so that the library and the helper stay small" }
        procs:
          list-mode: lax
          files: ["**/golib/procs/**", "!$test"]
          deny: *ours
          allow:
            - deltabox/golib/procs
            - deltabox/golib/files
            - deltabox/golib/vault/blocks
            - deltabox/golib/vault/codec
            - deltabox/golib/api
            - deltabox/golib/driver
            - deltabox/golib/sys
            - deltabox/golib/wire
            - deltabox/golib/fault
            - deltabox/golib/log
        vault:
          list-mode: lax
          files: ["**/golib/vault/**", "!$test"]
          deny: *ours
          allow:
            - deltabox/golib/vault
            - deltabox/golib/procs
            - deltabox/golib/files
            - deltabox/golib/api
            - deltabox/golib/driver
            - deltabox/golib/sys
            - deltabox/golib/wire
            - deltabox/golib/fault
            - deltabox/golib/log
        engine:
          list-mode: lax
          files: ["**/golib/engine/**", "!$test"]
          deny: *ours
          allow:
            - deltabox/golib/engine
            - deltabox/golib/proxy
            - deltabox/golib/vault/codec
            - deltabox/golib/api
            - deltabox/golib/driver
            - deltabox/golib/sys
            - deltabox/golib/wire
            - deltabox/golib/fault
            - deltabox/golib/log
        microvm:
          list-mode: lax
          files: ["**/golib/microvm/**", "!**/standin/**", "!$test"]
          deny: *ours
          allow:
            - deltabox/golib/microvm
            - deltabox/golib/engine/backend
            - deltabox/golib/engine/output
            - deltabox/golib/proxy
            - deltabox/golib/files
            - deltabox/golib/oci
            - deltabox/golib/api
            - deltabox/golib/driver
            - deltabox/golib/sys
            - deltabox/golib/wire
            - deltabox/golib/fault
            - deltabox/golib/log
        store:
          list-mode: lax
          files: ["**/golib/store/**", "!$test"]
          deny: *ours
          allow:
            - deltabox/golib/store
            - deltabox/golib/microvm
            - deltabox/golib/engine
            - deltabox/golib/vault
            - deltabox/golib/procs
            - deltabox/golib/files
            - deltabox/golib/oci
            - deltabox/golib/api
            - deltabox/golib/driver
            - deltabox/golib/sys
            - deltabox/golib/wire
            - deltabox/golib/fault
            - deltabox/golib/log
        server:
          list-mode: lax
          files: ["**/golib/server/**", "**/golib/mcp/**", "!$test"]
          deny: *ours
          allow:
            - deltabox/golib/server
            - deltabox/golib/mcp
            - deltabox/golib/proxy
            - deltabox/golib/api
            - deltabox/golib/driver
            - deltabox/golib/sys
            - deltabox/golib/fault
            - deltabox/golib/log
        capi:
          list-mode: lax
          files: ["**/capi/**", "!$test"]
          deny: *ours
          allow:
            - deltabox/capi
            - deltabox/golib/store
            - deltabox/golib/engine
            - deltabox/golib/api
            - deltabox/golib/sys
            - deltabox/golib/wire
            - deltabox/golib/fault
            - deltabox/golib/log
        filesd:
          files: [$all, "!**/golib/files/**", "!**/cmd/deltabox-helper/**", "!$test"]
          deny: [{ pkg: deltabox/golib/files/filesd, desc: only the helper's main package joins the sides }]
        procsd:
          files: [$all, "!**/golib/procs/**", "!**/cmd/deltabox-helper/**", "!$test"]
          deny: [{ pkg: deltabox/golib/procs/procsd, desc: only the helper's main package joins the sides }]
        vaultd:
          files: [$all, "!**/golib/vault/**", "!**/cmd/deltabox-helper/**", "!$test"]
          deny: [{ pkg: deltabox/golib/vault/vaultd, desc: only the helper's main package joins the sides }]
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: \.Skip(f|Now)?$
          pkg: ^testing$
          msg: use sys/testneeds, so that CI cannot leave the test out
        - pattern: ^os\.(Getenv|LookupEnv|Environ|ExpandEnv|UserHomeDir|UserCacheDir|UserConfigDir|TempDir)$
          msg: in the library this is the environment as it was at load time; use sys/hostenv
    errcheck:
      # Linux frees a descriptor whatever close returns.
      exclude-functions:
        - golang.org/x/sys/unix.Close
        - syscall.Close
    govet:
      disable:
        - unsafeptr # addresses come from the kernel and from C
    misspell:
      ignore-rules: [cancelled, cancelling]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
        - name: error-return
        - name: error-strings
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
  exclusions:
    presets:
      - std-error-handling
    rules:
      - linters: [forbidigo]
        path: sys/(hostenv|testneeds)/
      - linters: [forbidigo]
        path: _test\.go|test/|sys/testhelper/|^bench/
        text: hostenv

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
