#!/usr/bin/env perl
# Counts the words of a text. It needs only the modules that every Debian has.
use strict;
use warnings;
use IO::Socket::INET;

my $MAX_TEXT_BYTES = 1 << 20;
my $FORM = <<'HTML';
<!doctype html>
<title>Word count</title>
<form method="post" enctype="text/plain"><textarea name="text"></textarea> <button>Count</button></form>
HTML

sub respond {
    my ($client, $status, $body, %headers) = @_;
    %headers = ('Content-Type' => 'text/plain', %headers, 'Content-Length' => length $body);
    my $fields = join '', map { "$_: $headers{$_}\r\n" } sort keys %headers;
    print {$client} "HTTP/1.1 $status\r\n${fields}Connection: close\r\n\r\n$body";
}

sub count_words {
    my ($text) = @_;
    my %counts;
    $counts{ lc $_ }++ for $text =~ /[[:alpha:]']+/g;
    my @words = sort { $counts{$b} <=> $counts{$a} or $a cmp $b } keys %counts;
    return join '', map { "$counts{$_} $_\n" } @words;
}

sub serve {
    my ($client) = @_;
    my ($method, $path) = (<$client> // '') =~ /^(\S+) ([^?\s]+)/ or return;
    my $length = 0;
    while (my $line = <$client>) {
        last if $line =~ /^\r?\n/;
        $length = $1 if $line =~ /^Content-Length:\s*(\d+)/i;
    }
    return respond($client, '413 Content Too Large', "The text is too long.\n") if $length > $MAX_TEXT_BYTES;
    read $client, my $text, $length;

    return respond($client, '302 Found', '', Location => '/count') if $path eq '/';
    return respond($client, '404 Not Found', "There is no such page.\n") if $path ne '/count';
    return respond($client, '200 OK', count_words($text =~ s/^text=//r)) if $method eq 'POST';
    return respond($client, '200 OK', $FORM, 'Content-Type' => 'text/html');
}

my $port = $ENV{PORT} // 8080;
my $listener = IO::Socket::INET->new(LocalAddr => $ENV{HOST}, LocalPort => $port, Listen => 128, ReuseAddr => 1)
    or die "can't listen on port $port: $@\n";
warn "listening on port $port\n";

# Each connection gets a process, and the system reaps them.
$SIG{CHLD} = 'IGNORE';
while (1) {
    my $client = $listener->accept or next;
    my $child = fork // die "can't fork: $!\n";
    next if $child;
    close $listener;
    serve($client);
    exit;
}
