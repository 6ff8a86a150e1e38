# Reads the output of the callgraph example. For each function it prints its calls, its returns, and the
# depths at which they were shown.
match($0, /\([0-9]+\): *(->|<-) /) {
    start = substr($0, RSTART, RLENGTH)
    arrow = substr(start, length(start) - 2, 2)
    depth = length(start) - index(start, ":") - 3
    split(substr($0, RSTART + RLENGTH), words, " ")
    name = words[1]
    names[name]
    count[name, arrow]++
    shown[name, depth]
    if (depth > deepest) deepest = depth
    next
}
{ print }
END {
    fflush()
    for (name in names) {
        depths = ""
        for (depth = 0; depth <= deepest; depth++) if ((name, depth) in shown) depths = depths " " depth
        printf "%s: %d calls, %d returns, at%s\n", name, count[name, "->"], count[name, "<-"], depths | "LC_ALL=C sort"
    }
}
