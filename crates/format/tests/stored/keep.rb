# The script behind the stored profiles with an interpreter's frames.
def keep
  $kept = 'x' * 100_000_000
end

keep
Process.kill(:KILL, Process.pid) if ARGV == ['kill']
