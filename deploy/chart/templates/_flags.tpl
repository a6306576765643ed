{{/* The arguments from a controller's `flags` and its provider's, as a list. It refuses what the program would. */}}
{{- define "mcm.flags" -}}
{{- $known := get (.root.Files.Get "flags.yaml" | fromYaml) .program -}}
{{- $flags := deepCopy ((get .root.Values .key).flags | default dict) -}}
{{- if and (eq .program "machine-controller") (include "mcm.joinGroup" .root) -}}
  {{- $groups := get $flags "bootstrap-token-auth-extra-groups" | default list -}}
  {{- $groups = ternary $groups (list $groups) (kindIs "slice" $groups) -}}
  {{- $_ := set $flags "bootstrap-token-auth-extra-groups" (append $groups (include "mcm.joinGroup" .root)) -}}
{{- end -}}
{{- range $flag, $_ := $flags -}}
  {{- if not (hasKey $known $flag) -}}
    {{- $hint := ternary ". A driver's own go into machineController.provider.flags" "" (eq $.program "machine-controller") -}}
    {{- fail (printf "%s.flags: %s has no flag %s; docs/reference/flags.md lists those that it has%s" $.key $.program $flag $hint) -}}
  {{- end -}}
{{- end -}}
{{- range $flag, $value := ((get .root.Values .key).provider).flags -}}
  {{- if hasKey $known (replace "_" "-" $flag) -}}
    {{- fail (printf "%s.provider.flags: %s is the controller's own; a child gets such a flag from the list %s.flags.provider-arg" $.key $flag $.key) -}}
  {{- end -}}
  {{- $_ := set $flags $flag $value -}}
{{- end -}}
{{- $arguments := list -}}
{{- range $flag, $value := $flags -}}
  {{- $isList := kindIs "slice" $value -}}
  {{- $texts := list -}}
  {{- range ternary $value (list $value) $isList -}}
    {{- /* Helm would print a large number with an exponent. */ -}}
    {{- $texts = append $texts (ternary . (toJson .) (kindIs "string" .)) -}}
  {{- end -}}
  {{- $handling := get $known $flag | default "repeated" -}}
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
