# bash completion for gpuhealthd

_gpuhealthd() {
	local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} words i
	COMPREPLY=()

	for ((i = 2; i < COMP_CWORD; i++)); do
		if [[ ${COMP_WORDS[i]} == -- ]]; then
			declare -F _command_offset >/dev/null && _command_offset $((i + 1))
			return
		fi
	done

	# bash makes three words of --flag=value.
	if [[ $current == = ]]; then
		current=
	elif [[ $previous == = ]]; then
		previous=${COMP_WORDS[COMP_CWORD - 2]}
	fi

	case $previous in
{{- range options}}{{if .Placeholder}}
	--{{.Flag}})
	{{- if .Choices}} words='{{join .Choices " "}}' ;;
	{{- else if takesPath .}} compopt -o default; return ;;
	{{- else}} return ;;
	{{- end}}
{{- end}}{{end}}
	*)
		case $COMP_CWORD:${COMP_WORDS[1]} in
		1:*) words='{{range commands}}{{.Name}} {{end}}--help --version' ;;
{{- range commands}}
		*:{{.Name}}) words='{{range optionsOf .Name}}--{{.Flag}} {{end}}--help' ;;
{{- end}}
		esac
		;;
	esac
	# In a list, only the last name is completed.
	mapfile -t COMPREPLY < <(compgen -P "${current%"${current##*,}"}" -W "$words" -- "${current##*,}")
}

complete -F _gpuhealthd gpuhealthd
