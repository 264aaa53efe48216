#compdef gpuhealthd

if (( CURRENT == 2 )); then
	local -a subcommands=(
{{- range commands}}
		'{{.Name}}:{{zsh (brief .Help)}}'
{{- end}}
	)
	_describe command subcommands
	return
fi

local -i dashes=${words[(i)--]}
if (( dashes < CURRENT )); then
	shift $dashes words
	(( CURRENT -= dashes ))
	_normal
	return
fi

shift words
(( CURRENT-- ))
case $words[1] in
{{- range commands}}
{{.Name}})
	_arguments \
{{- range optionsOf .Name}}
		'--{{.Flag}}{{if .Placeholder}}={{end}}[{{zsh (brief .Help)}}]
		{{- if .Placeholder}}:{{.Placeholder}}:
			{{- if eq .Placeholder "A,B"}}_sequence compadd - {{join .Choices " "}}
			{{- else if .Choices}}({{join .Choices " "}})
			{{- else if takesPath .}}_files
			{{- else}} {{end}}
		{{- end}}' \
{{- end}}
		'--help[Show the options]'
	;;
{{- end}}
esac
