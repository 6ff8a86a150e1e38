# race.pl ROUNDS FIRST..LAST: two processes, each on a CPU of its own, make each of these system calls
# a few times in each round, and start on each number together.
use strict;
use Fcntl;

my ($rounds, $range) = @ARGV;
my ($first, $last) = split /\.\./, $range;
pipe my $from_child, my $to_parent;
pipe my $from_parent, my $to_child;
my $child = fork // die "fork: $!";
my ($in, $out) = $child ? ($from_child, $to_child) : ($from_parent, $to_parent);
my ($sched_setaffinity, $cpus) = (`uname -m` =~ /aarch64/ ? 122 : 203, pack "Q", $child ? 1 : 2);
syscall($sched_setaffinity, 0, 8, $cpus) == 0 or die "two CPUs are needed: $!";
# Waking from a sleep takes longer than all the runs, so they spin.
fcntl $in, F_SETFL, O_NONBLOCK;
for (1 .. $rounds) {
    for my $number ($first .. $last) {
        syswrite $out, "x";
        1 until sysread $in, my $byte, 1;
        syscall $number for 1 .. 4;
    }
    select undef, undef, undef, 0.001;
}
wait if $child;
