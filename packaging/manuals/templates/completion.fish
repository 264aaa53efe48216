# fish completion for gpuhealthd

complete -c gpuhealthd -f
complete -c gpuhealthd -l help -d 'Show the options'
complete -c gpuhealthd -n __fish_use_subcommand -l version -d 'Show the version'
{{- range commands}}
complete -c gpuhealthd -n __fish_use_subcommand -a {{.Name}} -d '{{fish (brief .Help)}}'
{{- end}}
{{range options}}
complete -c gpuhealthd -n '__fish_seen_subcommand_from {{join .Commands " "}}' -l {{.Flag}}
	{{- if .Choices}} -x -a '{{join .Choices " "}}'
	{{- else if takesPath .}} -r -F
	{{- else if .Placeholder}} -x
	{{- end}} -d '{{fish (brief .Help)}}'
{{- end}}
