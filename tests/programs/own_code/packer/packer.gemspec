Gem::Specification.new do |spec|
  spec.name = "packer"
  spec.version = "1.2.0"
  spec.summary = "A gem that allocates through the standard library"
  spec.authors = ["heapprof"]
  spec.files = ["lib/packer.rb"]
end
