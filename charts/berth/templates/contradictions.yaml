{{- /* Renders nothing. */}}
{{- if and .Values.remoteOnly .Values.allowAnyLocalNamespace }}
{{- fail "remoteOnly contradicts allowAnyLocalNamespace: a remote-only manager puts no VM in any local namespace" }}
{{- end }}
{{- if and .Values.besideCAPK .Values.certManager }}
{{- fail "besideCAPK contradicts certManager: beside CAPK, Berth has no webhook that needs a certificate" }}
{{- end }}
{{- if eq (get (.Values.nodeSelector | default dict) "liqo.io/type") "virtual-node" }}
{{- fail "nodeSelector asks for a virtual node, which Berth's pods keep off" }}
{{- end }}

{{- /* These flags must agree with the objects that are rendered, or would silently undo a value. */}}
{{- $owned := dict "--remote-only" "remoteOnly" "--allow-any-local-namespace" "allowAnyLocalNamespace" "--credential-namespaces" "credentialNamespaces" }}
{{- range .Values.extraArgs }}
{{- $flag := splitList "=" . | first }}
{{- if hasKey $owned $flag }}
{{- fail (printf "extraArgs has %s: set the value %s instead" $flag (get $owned $flag)) }}
{{- end }}
{{- if and $.Values.besideCAPK (eq $flag "--controllers") }}
{{- fail "besideCAPK contradicts --controllers in extraArgs: beside CAPK, only storagebridge and relocation may run" }}
{{- end }}
{{- end }}
