# Reads the file `truth` and then folded stacks. For each function in the variable `names`, says
# whether its share of the program's time is within 5 points of the truth, which is in the column `column`.
# The program's start and end are left out, as they are in the truth.
BEGIN { count = split(names, name) }
FILENAME == "truth" { if (index(names, $1)) { truth[$1] = $column; all_truth += $column }; next }
!/^[^;]+(;[^;]+)* [0-9]+$/ { print "not a folded stack: " $0 }
/^shares;/ {
    for (n = 1; n <= count; n++) if (index($0, ";main;" name[n] ";") || index($0, ";main;" name[n] " ")) {
        seen[name[n]] += $NF; all += $NF
    }
}
END {
    for (n = 1; n <= count; n++) {
        got = 100 * seen[name[n]] / all; wanted = 100 * truth[name[n]] / all_truth
        print name[n], (got - wanted < 5 && wanted - got < 5 ? "agrees" : "has " got "%, not " wanted "%")
    }
    print "the total", (all > 0.9 * all_truth && all < 1.1 * all_truth ? "agrees" : "is " all ", not " all_truth)
}
