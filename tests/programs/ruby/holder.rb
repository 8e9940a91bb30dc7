# One method keeps 200 MB, and another with the same native stack keeps nothing.
class Cache
  def self.fill(count)
    new.keep_strings(count)
  end

  def keep_strings(count)
    $kept = Array.new(count) do
      "x" * 100_000
    end
  end

  def drop_strings(count)
    Array.new(count) do
      ("x" * 100_000).clear
    end
  end
end

Cache.new.drop_strings(500)
Cache.fill(2000)
