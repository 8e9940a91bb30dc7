require "base64"

module Packer
  def self.pack(pages) = pages.map { |page| Base64.strict_encode64(page) }
end
