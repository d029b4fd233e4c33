<?php

/*
 * Drives Laravel's own Redis queue class, from Debian's php-illuminate-queue.
 *
 *   php laravel.php PORT PREFIX QUEUE push BODY
 *   php laravel.php PORT PREFIX QUEUE size
 *   php laravel.php PORT PREFIX QUEUE delete | release | abandon
 *
 * The last three wait for a job, print its body, and then do that with it. An abandoned job's
 * reservation lasts one second.
 */

declare(strict_types=1);

use Illuminate\Container\Container;
use Illuminate\Queue\Jobs\RedisJob;
use Illuminate\Queue\RedisQueue;
use Illuminate\Redis\RedisManager;

require_once 'Illuminate/Queue/autoload.php';
require_once 'Illuminate/Redis/autoload.php';

const BLOCK_SECONDS = 50;

function openQueue(int $port, string $prefix, string $name, int $retryAfter): RedisQueue
{
    $container = new Container();
    $redis = new RedisManager($container, 'phpredis', [
        'options' => ['prefix' => $prefix],
        'default' => ['host' => '127.0.0.1', 'port' => $port],
    ]);
    $queue = new RedisQueue($redis, $name, 'default', $retryAfter, BLOCK_SECONDS);
    $queue->setContainer($container);

    return $queue;
}

function take(RedisQueue $queue): RedisJob
{
    $job = $queue->pop();
    if (!$job instanceof RedisJob) {
        throw new RuntimeException('no job arrived');
    }
    echo $job->getRawBody();

    return $job;
}

[, $port, $prefix, $name, $command] = $argv;
$queue = openQueue((int) $port, $prefix, $name, $command === 'abandon' ? 1 : 90);

match ($command) {
    'push' => $queue->pushRaw($argv[5]),
    'size' => print($queue->size()),
    'delete' => take($queue)->delete(),
    'release' => take($queue)->release(1),
    'abandon' => take($queue),
};
