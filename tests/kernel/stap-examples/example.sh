# `example PATH PATTERN ARGUMENT...` runs one of SystemTap's installed examples, and prints the lines
# of its output that match, with runs of blanks squeezed.
example() {
  echo "== $1"
  rtap -w "/usr/share/systemtap/examples/$1.stp" "${@:3}" >output
  tr -s ' \t' ' ' <output | sed 's/^ //; s/ $//' | grep -aE -- "$2" || head -n 20 output
}
