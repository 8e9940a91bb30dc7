# Leaks strings that a built-in method makes, for the standard library, for a gem.
require "packer"

class Shop
  PAGES = ["x" * 100_000]
  KEPT = []

  def checkout
    KEPT << Packer.pack(PAGES) # guilty
  end
end

300.times { Shop.new.checkout }
exit!(0)
