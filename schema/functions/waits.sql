-- Calls that wait for a shard, a wallet or a standby. They change no data.

-- Returns once the shard accepts writes. It accepts none during the cutover of a move.
CREATE OR REPLACE FUNCTION :"namespace".await_shard(route uuid) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp
SET lock_timeout = '500ms'
AS $$
BEGIN
    PERFORM refresh_placements(), avoid_plan_leak();
    UPDATE wallets SET version = version WHERE wallet_id = route AND version < 0;
END
$$;
REVOKE ALL ON FUNCTION :"namespace".await_shard FROM public;
GRANT EXECUTE ON FUNCTION :"namespace".await_shard TO :"writer";

-- Locks a wallet whose commits keep losing to other writers. It uses UPDATE, because SELECT FOR
-- UPDATE does not stop a shard from moving.
CREATE OR REPLACE FUNCTION :"namespace".lock_wallet(route uuid) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp
AS $$
BEGIN
    PERFORM refresh_placements(), avoid_plan_leak();
    PERFORM set_config('idle_in_transaction_session_timeout', '2s', true);
    -- Inside a transaction, Citus does not forward the call to the wallet's node. It forwards only
    -- the UPDATE, so the timeout must be passed on with it.
    SET LOCAL citus.propagate_set_commands = 'local';
    SET LOCAL lock_timeout = '250ms';
    UPDATE wallets SET version = version WHERE wallet_id = route;
END
$$;
REVOKE ALL ON FUNCTION :"namespace".lock_wallet FROM public;
GRANT EXECUTE ON FUNCTION :"namespace".lock_wallet TO :"writer";

-- Returns once a standby has everything that this node has committed so far. A commit becomes
-- visible before any standby has it if its wait is cancelled or its server restarts, so whoever
-- answers from a stored row calls this first. Locking a row writes WAL, which makes this call's own
-- commit wait for the standby.
CREATE OR REPLACE FUNCTION :"namespace".await_standby(route uuid, wallet_ids json) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp
SET lock_timeout = '100ms'
AS $$
DECLARE
    id uuid;
BEGIN
    IF current_setting('synchronous_standby_names') = '' THEN
        RETURN;
    END IF;
    PERFORM refresh_placements(), avoid_plan_leak();
    FOR id IN SELECT json_array_elements_text(wallet_ids) LOOP
        -- FOR KEY SHARE is the only row lock that does not block our writes.
        PERFORM FROM wallets WHERE wallet_id = id FOR KEY SHARE;
        IF NOT FOUND THEN
            -- An id that only selects a node has no row to lock, so a message writes the WAL.
            PERFORM pg_logical_emit_message(true, 'bolso', '');
        END IF;
    END LOOP;
END
$$;
REVOKE ALL ON FUNCTION :"namespace".await_standby FROM public;
GRANT EXECUTE ON FUNCTION :"namespace".await_standby TO :"writer";
