# Two methods with one native stack. `leaky` keeps 50 MB more for each line of input, and `innocent` hardly anything.
$kept = []
def innocent = $kept << "x" * 100_000
def leaky = $kept << "y" * 100_000

$stdout.sync = true
(0..).each do |step|
  innocent
  count = 0
  leaky while (count += 1) <= 500
  puts "step #{step} done"
  break unless $stdin.gets
end
