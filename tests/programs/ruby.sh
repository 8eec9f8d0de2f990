# needs: ruby
mkdir lib
echo 'module Greeting; def self.to(name) = "Hello, #{name}"; end' >lib/greeting.rb
echo 'Gem::Specification.new("greeting", "1.0") { |s| s.summary = s.author = "x"; s.files = Dir["lib/*"] }' >greeting.gemspec
gem build --silent greeting.gemspec
gem install --local --user-install --no-document greeting-1.0.gem
ruby -r greeting -r socket -r pty - <<'END'
server = TCPServer.new("localhost", 0)
fork { loop { Thread.new(server.accept) { |client| client.puts Greeting.to(client.gets.chomp); client.close } } }
ask = ->(name) { TCPSocket.open("localhost", server.addr[1]) { |socket| socket.puts name; socket.read } }
replies = 20.times.map { |n| Thread.new { ask.(n) } }.map(&:value)
raise replies.inspect unless replies == 20.times.map { |n| "Hello, #{n}\n" }
PTY.spawn("tty </dev/tty") { |output, _| raise "no terminal" unless output.gets.start_with?("/dev/") }
END
