-- One version of the program, as the API shows it.
CREATE OR REPLACE FUNCTION program_at(wanted integer) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    program jsonb;
    part jsonb;
BEGIN
    SELECT rules INTO program FROM programs WHERE program_version = wanted;
    SELECT jsonb_agg(jsonb_build_object('pocket', pocket, 'name', name) ORDER BY position)
    INTO part FROM benefit_groups WHERE program_version = wanted;
    program := program || jsonb_build_object('version', wanted, 'pockets', part);
    SELECT jsonb_object_agg(mcc, pockets)
    INTO part FROM benefit_mcc_configs WHERE program_version = wanted;
    RETURN program || jsonb_build_object('routes', coalesce(part, '{}'));
END
$$;

-- The newest version of the program, or null if the caller already has it.
CREATE OR REPLACE FUNCTION newer_program(known_version integer) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    newest integer;
BEGIN
    -- Every batch runs this, and it is the cheapest query to plan. Versions have no gaps.
    PERFORM FROM programs WHERE program_version = known_version + 1;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    SELECT max(program_version) INTO newest FROM programs;
    RETURN program_at(newest);
END
$$;
