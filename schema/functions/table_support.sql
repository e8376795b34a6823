-- What the tables' constraints, triggers and policies call, and two procedures that set tables up.
-- This file is installed before the tables, so nothing here may need one to exist.

-- Whether the legs sum to zero, and each has an account and an amount other than zero. A debit is
-- positive and a credit is negative.
CREATE OR REPLACE FUNCTION legs_balance(accounts text[], amounts bigint[]) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    amount bigint;
    total bigint := 0;
BEGIN
    IF array_dims(accounts) IS DISTINCT FROM array_dims(amounts) THEN
        RETURN false;
    END IF;
    FOREACH amount IN ARRAY amounts LOOP
        total := total + nullif(amount, 0);
    END LOOP;
    RETURN coalesce(total = 0 AND array_position(accounts, NULL) IS NULL, false);
END
$$;

-- The reader sees the rows of the wallet whose id is in bolso.tenant. It sees every row if that
-- setting is 'all', and no row otherwise.
CREATE OR REPLACE FUNCTION tenant_sees(wallet_id uuid) RETURNS boolean
LANGUAGE sql STABLE
RETURN current_setting('bolso.tenant', true) = 'all'
OR current_setting('bolso.tenant', true) = wallet_id::text;

-- The trigger function of the append-only tables.
CREATE OR REPLACE FUNCTION refuse_change() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'history is append-only: % on % refused', TG_OP, TG_TABLE_NAME
        USING ERRCODE = 'restrict_violation';
END
$$;

-- Adds the triggers that refuse UPDATE, DELETE and TRUNCATE. A partition inherits its parent's row
-- trigger, but needs a TRUNCATE trigger of its own.
CREATE OR REPLACE PROCEDURE make_append_only(history regclass)
LANGUAGE plpgsql AS $$
DECLARE
    audit_role text := left(current_database(), 48) || '_audited';
BEGIN
    IF NOT (SELECT relispartition FROM pg_class WHERE oid = history) THEN
        EXECUTE format('CREATE TRIGGER no_change BEFORE UPDATE OR DELETE ON %s'
            ' FOR EACH ROW EXECUTE FUNCTION refuse_change()', history);
    END IF;
    EXECUTE format('CREATE TRIGGER no_truncate BEFORE TRUNCATE ON %s'
        ' EXECUTE FUNCTION refuse_change()', history);
    -- `bolso cluster audit` makes this role, and pgaudit records the statements that the role has a
    -- right to run. A new table or partition inherits no rights.
    IF EXISTS (SELECT FROM pg_roles WHERE rolname = audit_role) THEN
        EXECUTE format('GRANT INSERT, UPDATE, DELETE ON %s TO %I', history, audit_role);
    END IF;
END
$$;

-- Makes ANALYZE skip all columns but the wanted ones. Statistics on JSON, text and hashes take time
-- on a busy node, and no plan uses them.
CREATE OR REPLACE PROCEDURE analyze_only(busy regclass, wanted name[])
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE (
        SELECT format('ALTER TABLE %s ', busy)
            || string_agg(
                format('ALTER %I SET STATISTICS %s',
                    attname, (attname = ANY (wanted))::integer * 10),
                ', ')
        FROM pg_attribute
        WHERE attrelid = busy AND attnum > 0 AND NOT attisdropped);
END
$$;
