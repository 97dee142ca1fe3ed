# A simulated dcgmi: discovery and dmon. Each run adds its PID and arguments to dcgm-calls.
echo "$$ $*" 2>/dev/null >> "$dir/dcgm-calls"
[ -z "${CUDA_VISIBLE_DEVICES+set}" ] || echo "GPU 0 WARNING: CUDA_VISIBLE_DEVICES is set"
if [ -e "$dir/dcgm-down" ]; then
	echo "Error: unable to establish a connection to the specified host: localhost"
	exit 235
fi
[ "$1" != discovery ] || exec cat "$dir/dcgm$2"

delay=1000 count=0
for word; do
	case $flag in -e) fields=$word ;; -i) entities=$word ;; -d) delay=$word ;; -c) count=$word ;; esac
	flag=$word
done
printf '#Entity  %s\nID\n' "$(echo "$fields" | sed 's/[0-9]*/F&/g; s/,/  /g')"
for id in $(cat "$dir/dcgm-refuses" 2>/dev/null); do
	case ",$fields," in *",$id,"*)
		echo "Error setting watches. Result: -36: Profiling is not supported for this group of GPUs or GPU" >&2
		exit 220
		;;
	esac
done
tick=0
while [ ! -e "$dir/dcgm-down" ]; do
	# Profiling fields have no value in the first tick.
	awk -v fields="$fields" -v entities=",$entities," -v tick=$tick -v delay="$delay" 'index(entities, "," $1 ",") {
		split("", value)
		for (i = 4; i <= NF; i++) { split($i, pair, "="); value[pair[1]] = pair[2] }
		value[156] = sprintf("%.0f", value[155] * tick * delay)
		row = sprintf("%-10s", $2 " " $3)
		for (i = 1; i <= split(fields, ids, ","); i++)
			row = row sprintf("%-18s", (ids[i] in value) && (tick || ids[i] < 1000) ? value[ids[i]] : "N/A")
		print row
	}' "$dir/dcgm-rows" || exit 1
	[ $((tick += 1)) != "$count" ] || exit 0
	sleep "${delay}e-3"
done
echo "Error getting values information. Return -21: Host engine connection invalid/disconnected" >&2
exit 235
