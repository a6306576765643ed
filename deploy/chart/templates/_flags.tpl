{{/* The arguments from a controller's `flags`, as a list. It refuses what the program would. */}}
{{- define "mcm.flags" -}}
{{- $known := get (.root.Files.Get "flags.yaml" | fromYaml) .program -}}
{{- $flags := deepCopy ((get .root.Values .key).flags | default dict) -}}
{{- if and (eq .program "machine-controller") (include "mcm.joinGroup" .root) -}}
  {{- $groups := get $flags "bootstrap-token-auth-extra-groups" | default list -}}
  {{- $groups = ternary $groups (list $groups) (kindIs "slice" $groups) -}}
  {{- $_ := set $flags "bootstrap-token-auth-extra-groups" (append $groups (include "mcm.joinGroup" .root)) -}}
{{- end -}}
{{- $arguments := list -}}
{{- range $flag, $value := $flags -}}
  {{- if not (hasKey $known $flag) -}}
    {{- fail (printf "%s.flags: %s has no flag %s; docs/flags.md lists those that it has, and provider-arg takes a provider's" $.key $.program $flag) -}}
  {{- end -}}
  {{- $isList := kindIs "slice" $value -}}
  {{- $texts := list -}}
  {{- range ternary $value (list $value) $isList -}}
    {{- /* Helm would print a large number with an exponent. */ -}}
    {{- $texts = append $texts (ternary . (toJson .) (kindIs "string" .)) -}}
  {{- end -}}
  {{- $handling := get $known $flag -}}
  {{- if and $isList (eq $handling "refused") -}}
    {{- fail (printf "%s.flags: %s takes one value, not a list" $.key $flag) -}}
  {{- else if and $isList (ne $handling "repeated") -}}
    {{- $texts = list (join $handling $texts) -}}
  {{- end -}}
  {{- range $texts -}}
    {{- $arguments = append $arguments (printf "--%s=%s" $flag .) -}}
  {{- end -}}
{{- end -}}
{{ toJson $arguments }}
{{- end }}
