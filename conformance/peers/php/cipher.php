<?php

/**
 * One value through OpenSSL's AES-GCM, in the PHP SDK's byte order: nonce, tag, ciphertext.
 *
 *     php cipher.php encrypt|decrypt BASE64_KEY TEXT
 */

declare(strict_types=1);

function algorithm(string $key): string
{
    return sprintf('aes-%d-gcm', strlen($key) * 8);
}

function encrypt(string $key, string $cleartext): string|false
{
    $nonce = random_bytes(12);
    $sealed = openssl_encrypt($cleartext, algorithm($key), $key, OPENSSL_RAW_DATA, $nonce, $tag);

    return $sealed === false ? false : base64_encode($nonce . $tag . $sealed);
}

function decrypt(string $key, string $text): string|false
{
    $stored = (string) base64_decode($text, true);
    [$nonce, $tag, $sealed] = [substr($stored, 0, 12), substr($stored, 12, 16), substr($stored, 28)];

    return openssl_decrypt($sealed, algorithm($key), $key, OPENSSL_RAW_DATA, $nonce, $tag);
}

[, $command, $encodedKey, $text] = $argv;
$key = base64_decode($encodedKey);
$result = $command === 'encrypt' ? encrypt($key, $text) : decrypt($key, $text);
echo $result === false ? 'refused' : $result;
